// The jail, the OCI bundle and the command line with which `runsc` starts one sandbox.
#pragma once

#include <boost/json/object.hpp>

#include "backend/backend.h"

namespace cloche::backend::gvisor {

// The start of every command that is run in a sandbox's jail. Each must have the same options.
std::vector<std::string> runsc_command(bool has_gofer);
inline constexpr const char* kSandboxName = "cloche";

class Launch {
 public:
  // `enclosure` is the usual one for a sandbox that is not a VM.
  Launch(jail::Enclosure enclosure, const fs::path& runsc, Shape shape);

  // Either of these two comes first.
  void add_root_image(const image::Entry& image);
  void add_root_folder(const fs::path& folder);
  void add_layer(std::string_view name, const fs::path& folder);
  // For a runsc that needs one, though there is no folder to serve.
  void add_gofer();
  void add_scratch(int file);

  // A gofer is gVisor's process that serves folders. A sandbox that has none starts sooner.
  [[nodiscard]] bool has_gofer() const { return has_gofer_; }
  jail::Enclosure to_boot(int loader) &&;
  jail::Enclosure to_restore(const image::Files& snapshot) &&;

 private:
  void show_own_memory();
  jail::Enclosure finish(const std::vector<std::string>& arguments) &&;

  jail::Enclosure enclosure_;
  Shape shape_;
  boost::json::array mounts_;
  boost::json::object annotations_;
  bool has_gofer_ = false;
};

}  // namespace cloche::backend::gvisor
