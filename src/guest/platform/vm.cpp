// A VM, whose whole kernel is the agent's to use.
#include <sched.h>

#include <thread>

#include "guest/layers.h"
#include "guest/platform/boot.h"
#include "guest/platform/platform.h"
#include "guest/platform/renew.h"

namespace cloche::guest {
namespace {

class VmPlatform final : public Platform {
 public:
  void set_up() override {
    boot();
    // The agent waits for the end of the code's time slice instead of interrupting it at each line
    // of output. Under emulation, every switch between processes empties the emulator's caches.
    const sched_param batch{};
    check(sched_setscheduler(0, SCHED_BATCH | SCHED_RESET_ON_FORK, &batch), "set the scheduling");
    // Nor does code that the agent wakes interrupt it.
    check(setpriority(PRIO_PROCESS, 0, PRIO_MIN), "set the scheduling");
  }
  [[nodiscard]] Channel open_channel() const override {
    const auto port = parse_number<uint32_t>(boot_option("cloche_vsock"));
    return port ? Channel::on_vsock(*port) : Channel::on_virtio_port(open_virtio_port());
  }
  [[nodiscard]] std::unique_ptr<Cage> make_cage() const override { return make_cgroup_cage(); }
  [[nodiscard]] std::unique_ptr<Trap> make_trap() const override { return make_bpf_trap(); }

  void await_idle_kernel() const override { std::this_thread::sleep_for(300ms); }
  void resume(const wire::Hello& hello) const override { renew(hello); }

  void attach_layer(wire::Registry registry) const override {
    mount_layer(registry, await_disk(name_of(registry)));
  }
  [[nodiscard]] std::unique_ptr<Job> start_installation(wire::Mux& mux,
                                                        const wire::Install& order) const override {
    return receive_layer_as_disk(mux, order);
  }

  void become_user() const override {
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    check(setrlimit(RLIMIT_NPROC, &unlimited), "lift a limit");  // The cage counts processes.
    const sched_param usual{};
    check(sched_setscheduler(0, SCHED_OTHER, &usual), "reset the scheduling");
    change_to_user_ids();
  }
  void allow_many_descriptors() const override {
    const rlimit limit{16'384, 16'384};
    check(setrlimit(RLIMIT_NOFILE, &limit), "allow more descriptors");
  }
};

}  // namespace

std::unique_ptr<Platform> make_vm_platform() { return std::make_unique<VmPlatform>(); }

}  // namespace cloche::guest
