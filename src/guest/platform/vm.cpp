// A VM, in which the agent controls the whole kernel.
#include <sched.h>

#include <thread>

#include "guest/exec/login.h"
#include "guest/files/package_layers.h"
#include "guest/files/system_overlay.h"
#include "guest/platform/boot.h"
#include "guest/platform/clock_and_entropy.h"
#include "guest/platform/platform.h"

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
    // The highest priority keeps code that the agent wakes from preempting the agent.
    check(setpriority(PRIO_PROCESS, 0, PRIO_MIN), "set the scheduling");
  }
  void mount_writable_system() const override {
    if (read_file("/proc/filesystems").find("overlay") == std::string::npos)
      fail(Fault::GuestFailure,
           "this image's kernel has no overlayfs, which root needs; build or import the image "
           "again");
    mount_system_overlay(",redirect_dir=on");  // So that the image's folders can be renamed.
  }
  [[nodiscard]] Channel open_channel() const override {
    const auto port = parse_number<uint32_t>(boot_option("cloche_vsock"));
    return port ? Channel::on_vsock(*port) : Channel::on_virtio_port(open_virtio_port());
  }
  [[nodiscard]] std::unique_ptr<ResourceController> make_resource_controller() const override {
    return make_cgroup_controller();
  }
  [[nodiscard]] std::unique_ptr<Interceptor> make_interceptor() const override {
    return make_bpf_interceptor();
  }

  void await_idle_kernel() const override { std::this_thread::sleep_for(300ms); }
  void resume(const wire::Hello& hello) const override { refresh_clock_and_entropy(hello); }

  void attach_layer(wire::Registry registry) const override {
    mount_layer(registry, await_disk(name_of(registry)));
  }
  [[nodiscard]] std::unique_ptr<Job> start_installation(
      wire::Mux& mux, const wire::Install& message) const override {
    return receive_layer_as_disk(mux, message);
  }

  void drop_privileges(const std::string& user) const override {
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    check(setrlimit(RLIMIT_NPROC, &unlimited), "lift a limit");  // The cgroup limits processes.
    const sched_param usual{};
    check(sched_setscheduler(0, SCHED_OTHER, &usual), "reset the scheduling");
    assume_account(user);
  }
  void allow_many_descriptors() const override {
    const rlimit limit{16'384, 16'384};
    check(setrlimit(RLIMIT_NOFILE, &limit), "allow more descriptors");
  }
};

}  // namespace

std::unique_ptr<Platform> make_vm_platform() { return std::make_unique<VmPlatform>(); }

}  // namespace cloche::guest
