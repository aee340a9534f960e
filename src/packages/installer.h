// Runs installer/ with the programs that the default image carries, and never another image's.
#pragma once

#include "image/library.h"
#include "jail/jail.h"

namespace cloche {

// installer/job.py reads this job in the installer.
struct InstallJob {
  std::string task;  // One of those in installer/__main__.py.
  std::vector<std::string> subjects;
  std::string probe, extra_ca;
  int64_t largest_mb = 0;
  bool lacks_avx2 = false;
  bool is_query = false;  // It runs none of the toolbox's programs, and its output stays in memory.
  std::optional<jail::CgroupLimits> limits;  // For all of its programs together.
  int archive = -1, inventory = -1;    // A container image, and the file for its package list.
  Fault fault = Fault::PackageFailed;  // Thrown when the installer refuses the job.
  // True if there is a layer for this resolution already.
  std::function<Task<bool>(std::string resolution)> is_known;
  // Runs FOLDER/script on FOLDER/in.tar, and leaves FOLDER/log and FOLDER/out.tar.
  std::function<Task<bool>(fs::path folder)> run_in_sandbox;
};

class Installer {
 public:
  Installer(image::Library& library, jail::Jail& jail, const Assets& assets, int helper)
      : library_(library), jail_(jail), assets_(assets), helper_(helper) {}

  // Returns the installer's output. A layer's file system is empty if the layer already existed.
  Task<Fd> run(const InstallJob& job, Progress progress);
  // Changes with the installer's code.
  [[nodiscard]] std::string version() const;
  // A Python program whose output, in the image, is `InstallJob::probe`.
  [[nodiscard]] std::string_view probe() const { return assets_.at("installer/guest/probe.py"); }

 private:
  void write_sources(const fs::path& folder) const;

  image::Library& library_;
  jail::Jail& jail_;
  const Assets& assets_;
  int helper_;
};

}  // namespace cloche
