// Runs installer/ with the programs that the default image carries, and never another image's.
#pragma once

#include "image/library.h"
#include "jail/jail.h"

namespace cloche::image {

// installer/job.py is the other side of it.
struct Errand {
  std::string task;  // "pypi", "npm" or "container".
  std::vector<std::string> subjects;
  std::string probe, extra_ca;
  int64_t largest_mb = 0;
  bool lacks_avx2 = false;
  std::optional<jail::Budget> budget;  // For all of its programs together.
  int archive = -1, inventory = -1;    // A container, and a file that gets its packages.
  Fault fault = Fault::PackageFailed;  // For what the installer refuses.
  // True if there is a layer for this resolution already.
  std::function<Task<bool>(std::string resolution)> is_known;
  // Runs FOLDER/script on FOLDER/in.tar, and leaves FOLDER/log and FOLDER/out.tar.
  std::function<Task<bool>(fs::path folder)> run_in_vm;
};

class Toolbox {
 public:
  Toolbox(Library& library, jail::Jail& jail, const Assets& assets, int helper)
      : library_(library), jail_(jail), assets_(assets), helper_(helper) {}

  // Returns the file system that it made, which is empty if the layer was known.
  Task<Fd> run(const Errand& errand, Progress progress);
  // Changes with the installer's code.
  [[nodiscard]] std::string version() const;
  // A Python program whose output, in the image, is `Errand::probe`.
  [[nodiscard]] std::string_view probe() const { return assets_.at("installer/guest/probe.py"); }

 private:
  void set_out(const fs::path& folder) const;

  Library& library_;
  jail::Jail& jail_;
  const Assets& assets_;
  int helper_;
};

}  // namespace cloche::image
