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
  // `spec` is the base spec for a sandbox that is not a VM: see backend/common/hosted.h.
  Launch(jail::ContainerSpec spec, const fs::path& runsc, Shape shape);

  // Call one of these two first.
  void add_root_image(const store::Entry& image);
  void add_root_folder(const fs::path& folder);
  void add_layer(std::string_view name, const fs::path& folder);
  // For a runsc that needs a gofer even when there is no folder to serve.
  void add_gofer();
  void add_scratch(int file);

  // A gofer is gVisor's process that serves folders. A sandbox that has none starts sooner.
  [[nodiscard]] bool has_gofer() const { return has_gofer_; }
  jail::ContainerSpec to_boot(int loader) &&;
  jail::ContainerSpec to_restore(const store::Files& snapshot) &&;

 private:
  jail::ContainerSpec finish(const std::vector<std::string>& arguments) &&;

  jail::ContainerSpec spec_;
  Shape shape_;
  boost::json::array mounts_;
  boost::json::object annotations_;
  bool has_gofer_ = false;
};

}  // namespace cloche::backend::gvisor
