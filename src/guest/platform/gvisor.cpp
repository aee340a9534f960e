// gVisor. The agent is root in its kernel, which takes the time and entropy from the host's.
#include <sys/socket.h>
#include <sys/wait.h>

#include "guest/exec/login.h"
#include "guest/files/mount.h"
#include "guest/files/package_layers.h"
#include "guest/files/private_paths.h"
#include "guest/files/system_overlay.h"
#include "guest/platform/hosted.h"
#include "wire/payload.h"

namespace cloche::guest {
namespace {

void mount_stored_layer(wire::Registry registry) {
  mount_layer(registry, private_path(wire::stored_layer_path(name_of(registry))));
}

class GvisorPlatform final : public HostedPlatform {
 public:
  void set_up() override {
    unpack_payload();
    // gVisor's own cgroups enforce nothing, but they do count.
    mount_at("/run/cpuacct", "cgroup", MS_RDONLY, "cpuacct");
    fs::create_symlink("cpuacct/cpuacct.usage", wire::kCpuUsage);
  }
  void mount_writable_system() const override { mount_system_overlay(""); }
  [[nodiscard]] std::unique_ptr<ResourceController> make_resource_controller() const override {
    return make_gvisor_controller();
  }

  // A checkpoint cuts every connection but those on loopback, and fails if a TUN device is open.
  [[nodiscard]] std::unique_ptr<Interceptor> make_interceptor() const override {
    return make_nat_interceptor(
        {.exit = kLoopbackInterface, .tap = kLoopbackInterface, .listener = "127.255.0.1"});
  }

  void resume(const wire::Hello& /*hello*/) const override {
    const Netlink kernel;
    for (const Subnet subnet : wire::kRestoreSubnets)
      kernel.remove_address(kLoopbackInterface, subnet);
  }

  [[nodiscard]] std::unique_ptr<Job> start_installation(
      wire::Mux& mux, const wire::Install& message) const override {
    return receive_layer_as_archive(mux, message, mount_stored_layer);
  }

  [[nodiscard]] bool signals_resize() const override { return false; }  // Not in 2024.

  void drop_privileges(const std::string& user) const override {
    apply_filter();
    assume_account(user);
  }

  // A session's first process group is orphaned. While such a group has a stopped member, gVisor
  // sends it SIGHUP whenever another member ends, which Linux does not. So a grandchild joins the
  // group from another one, and gVisor counts that link even after the agent has reaped it.
  void start_session() const override {
    const pid_t leader = check(setsid(), "start a session");
    // A fork would copy the address space, which is slow here.
    // NOLINTBEGIN(*-unsafe-functions,*vfork,*.Vfork)
    const pid_t child = vfork();
    if (child == 0) {
      setpgid(0, 0);
      if (vfork() == 0) setpgid(0, leader);
      _exit(0);
    }
    // NOLINTEND(*-unsafe-functions,*vfork,*.Vfork)
    if (child > 0) waitpid(child, nullptr, 0);
  }
};

}  // namespace

std::unique_ptr<Platform> make_gvisor_platform() { return std::make_unique<GvisorPlatform>(); }

}  // namespace cloche::guest
