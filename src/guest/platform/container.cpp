// A container. It has one uid, so the agent differs from the code by its capabilities alone.
#include <linux/capability.h>
#include <net/if.h>
#include <sys/prctl.h>

#include "guest/exec/account.h"
#include "guest/files/package_layers.h"
#include "guest/platform/boot.h"
#include "guest/platform/hosted.h"
#include "wire/payload.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kVethMtu = 65'000;
constexpr std::array<Subnet, 2> kOwnAddresses = {{{"198.19.255.253", 32}, {"fd00:c10c::fd", 128}}};

void link_stored_layer(wire::Registry registry) {
  fs::remove(layer_path(registry));
  fs::create_symlink(wire::stored_layer_path(name_of(registry)), layer_path(registry));
}

class ContainerPlatform final : public HostedPlatform {
 public:
  void set_up() override {
    unpack_payload();
    link_descriptors();
    fs::create_symlink("pts/ptmx", "/dev/ptmx");
    Netlink().set_up(kLoopbackInterface);
    write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  }
  void mount_writable_system() const override { throw std::logic_error("a container has no root"); }
  [[nodiscard]] std::unique_ptr<ResourceController> make_resource_controller() const override {
    return make_container_controller();
  }

  // Linux answers whatever is routed to loopback. The far end of a veth pair answers nothing.
  [[nodiscard]] std::unique_ptr<Interceptor> make_interceptor() const override {
    const Netlink kernel;
    kernel.add_veth("eth0", "tap0", kVethMtu);
    const uint32_t exit = if_nametoindex("eth0");
    for (const Subnet subnet : kOwnAddresses) kernel.add_address(exit, subnet);
    return make_nat_interceptor(
        {.exit = exit, .tap = if_nametoindex("tap0"), .listener = kOwnAddresses[0].address});
  }

  void attach_layer(wire::Registry registry) const override { link_stored_layer(registry); }
  [[nodiscard]] std::unique_ptr<Job> start_installation(
      wire::Mux& mux, const wire::Install& message) const override {
    return receive_layer_as_archive(mux, message, link_stored_layer);
  }

  // The agent keeps two capabilities, to manage the sandbox's own files.
  void lock_down() override {
    if (std::exchange(is_locked_down_, true)) return;
    keep_capabilities((1U << CAP_DAC_OVERRIDE) | (1U << CAP_FOWNER));
    apply_filter();
  }
  void drop_privileges(const std::string& /*user*/) const override {
    write_file("/proc/self/oom_score_adj", "1000");  // So that the agent is the last to be killed.
    keep_capabilities(0);
    if (!is_locked_down_) apply_filter();
  }

 private:
  bool is_locked_down_ = false;
};

}  // namespace

std::unique_ptr<Platform> make_container_platform() {
  return std::make_unique<ContainerPlatform>();
}

}  // namespace cloche::guest
