// gVisor. The agent is root in its kernel, which takes the time and entropy from the host's.
#include <sys/socket.h>

#include "guest/layers.h"
#include "guest/mount.h"
#include "guest/platform/hosted.h"
#include "guest/scratch.h"
#include "wire/kit.h"

namespace cloche::guest {
namespace {

void mount_folder_as_layer(const fs::path& folder, const fs::path& target) {
  umount2(target.c_str(), MNT_DETACH);
  mount_at(target, "", MS_BIND, "", folder);
}

class GvisorPlatform final : public HostedPlatform {
 public:
  void set_up() override {
    unpack_kit();
    share_out_scratch();
    // gVisor's own cgroups enforce nothing, but they do count.
    mount_at("/run/cpuacct", "cgroup", MS_RDONLY, "cpuacct");
    fs::create_symlink("cpuacct/cpuacct.usage", wire::kCpuUsage);
  }
  [[nodiscard]] std::unique_ptr<Cage> make_cage() const override { return make_gvisor_cage(); }

  // A checkpoint cuts every connection but those on loopback, and fails if a TUN device is open.
  [[nodiscard]] std::unique_ptr<Trap> make_trap() const override {
    return make_nat_trap(
        {.exit = kLoopbackInterface, .tap = kLoopbackInterface, .listener = "127.255.0.1"});
  }

  void resume(const wire::Hello& /*hello*/) const override {
    const Netlink kernel;
    for (const Subnet subnet : wire::kRestoreSubnets)
      kernel.remove_address(kLoopbackInterface, subnet);
  }

  [[nodiscard]] std::unique_ptr<Job> start_installation(wire::Mux& mux,
                                                        const wire::Install& order) const override {
    return receive_layer_as_archive(mux, order, mount_folder_as_layer);
  }

  void become_user() const override {
    apply_filter();
    change_to_user_ids();
  }
};

}  // namespace

std::unique_ptr<Platform> make_gvisor_platform() { return std::make_unique<GvisorPlatform>(); }

}  // namespace cloche::guest
