// A container. It has one uid, so the agent differs from the code by its capabilities alone.
#include <linux/capability.h>
#include <net/if.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "guest/layers.h"
#include "guest/platform/boot.h"
#include "guest/platform/hosted.h"
#include "guest/scratch.h"
#include "wire/kit.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kVethMtu = 65'000;
constexpr std::array<Subnet, 2> kOwnAddresses = {{{"198.19.255.253", 32}, {"fd00:c10c::fd", 128}}};

// With none that are inheritable, none are ambient either.
void keep_capabilities(uint32_t mask) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets = {{{.effective = mask, .permitted = mask}}};
  check(syscall(SYS_capset, &header, sets.data()), "give up capabilities");
}

void link_folder_as_layer(const fs::path& folder, const fs::path& target) {
  fs::remove(target);
  fs::create_symlink(folder, target);
}

class ContainerPlatform final : public HostedPlatform {
 public:
  void set_up() override {
    unpack_kit();
    share_out_scratch();
    link_descriptors();
    fs::create_symlink("pts/ptmx", "/dev/ptmx");
    Netlink().set_up(kLoopbackInterface);
    write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  }
  [[nodiscard]] std::unique_ptr<Cage> make_cage() const override { return make_container_cage(); }

  // Linux answers whatever is routed to loopback. The far end of a veth pair answers nothing.
  [[nodiscard]] std::unique_ptr<Trap> make_trap() const override {
    const Netlink kernel;
    kernel.add_veth("eth0", "tap0", kVethMtu);
    const uint32_t exit = if_nametoindex("eth0");
    for (const Subnet subnet : kOwnAddresses) kernel.add_address(exit, subnet);
    return make_nat_trap(
        {.exit = exit, .tap = if_nametoindex("tap0"), .listener = kOwnAddresses[0].address});
  }

  void attach_layer(wire::Registry registry) const override {
    link_folder_as_layer(wire::kept_layer_path(name_of(registry)), layer_path(registry));
  }
  [[nodiscard]] std::unique_ptr<Job> start_installation(wire::Mux& mux,
                                                        const wire::Install& order) const override {
    return receive_layer_as_archive(mux, order, link_folder_as_layer);
  }

  // Two capabilities stay, over the sandbox's own files.
  void lock_down() override {
    if (std::exchange(is_locked_down_, true)) return;
    keep_capabilities((1U << CAP_DAC_OVERRIDE) | (1U << CAP_FOWNER));
    apply_filter();
  }
  void become_user() const override {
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
