#include "guest/platform/platform.h"

#include "guest/platform/boot.h"

namespace cloche::guest {

Platform& platform() {
  static const auto chosen = [] {
    const std::string_view name = boot_option("cloche_platform");
    if (name.empty()) return make_vm_platform();
    return name == "gvisor" ? make_gvisor_platform() : make_container_platform();
  }();
  return *chosen;
}

}  // namespace cloche::guest
