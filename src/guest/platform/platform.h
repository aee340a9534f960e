// What the agent runs on: a VM's own kernel, gVisor, or the host's kernel in a container. All that
// differs between the three is behind this interface.
#pragma once

#include <unistd.h>

#include <memory>

#include "base/error.h"
#include "guest/channel.h"
#include "guest/exec/job.h"
#include "guest/limits/resource_controller.h"
#include "guest/net/interceptor.h"

namespace cloche::guest {

class Platform {
 public:
  virtual ~Platform() = default;

  // Makes the sandbox look like an ordinary Linux machine. Called before everything else.
  virtual void set_up() = 0;
  // Makes the whole system writable, for a sandbox that has root.
  virtual void mount_writable_system() const = 0;
  [[nodiscard]] virtual Channel open_channel() const = 0;
  [[nodiscard]] virtual std::unique_ptr<ResourceController> make_resource_controller() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Interceptor> make_interceptor() const = 0;

  // Before a snapshot is taken: lets the kernel finish what every clone would have to do.
  virtual void await_idle_kernel() const {}
  // At each Hello, which may be the first one in a clone.
  virtual void resume(const wire::Hello& /*hello*/) const {}

  // Whether the kernel sends SIGWINCH when a terminal changes its size.
  [[nodiscard]] virtual bool signals_resize() const { return true; }
  // Mounts the package layer that the sandbox was started with, unless the host has done that.
  virtual void attach_layer(wire::Registry /*registry*/) const {}
  [[nodiscard]] virtual std::unique_ptr<Job> start_installation(
      wire::Mux& mux, const wire::Install& message) const = 0;

  // Drops the privileges that the agent needed only for set-up. Called before any of the user's
  // code or files arrive, and safe to call again.
  virtual void lock_down() {}
  // For a child of the agent: gives up the agent's privileges. `user` is as in wire::Spawn.
  virtual void drop_privileges(const std::string& user) const = 0;
  // Makes the calling process the leader of a new session and process group.
  virtual void start_session() const { check(setsid(), "start a session"); }
  // Raises the agent's limit on open files, for a session or for networking.
  virtual void allow_many_descriptors() const = 0;
};

// The platform that the host has named in the variable `cloche_platform`.
Platform& platform();

std::unique_ptr<Platform> make_vm_platform();
std::unique_ptr<Platform> make_gvisor_platform();
std::unique_ptr<Platform> make_container_platform();

}  // namespace cloche::guest
