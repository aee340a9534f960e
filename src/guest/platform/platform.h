// What the agent runs on: a VM's own kernel, gVisor, or the host's kernel in a container. All that
// differs between the three is behind this interface.
#pragma once

#include <memory>

#include "guest/cage.h"
#include "guest/channel.h"
#include "guest/job.h"
#include "guest/net/trap.h"

namespace cloche::guest {

class Platform {
 public:
  virtual ~Platform() = default;

  // Makes the sandbox look like an ordinary Linux machine. It comes before everything else.
  virtual void set_up() = 0;
  [[nodiscard]] virtual Channel open_channel() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Cage> make_cage() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Trap> make_trap() const = 0;

  // Before a snapshot is taken: lets the kernel finish what every clone would have to do.
  virtual void await_idle_kernel() const {}
  // At each Hello, which may be the first one in a clone.
  virtual void resume(const wire::Hello& /*hello*/) const {}

  // Mounts the layer of packages that the sandbox was started with, unless the host has done that.
  virtual void attach_layer(wire::Registry /*registry*/) const {}
  [[nodiscard]] virtual std::unique_ptr<Job> start_installation(
      wire::Mux& mux, const wire::Install& order) const = 0;

  // Gives up what the agent needed only to set the sandbox up. It comes before any of the user's
  // code or files, and may be called again.
  virtual void lock_down() {}
  // For a child of the agent: gives up every privilege.
  virtual void become_user() const = 0;
  // Raises the agent's limit, for a session or a network.
  virtual void allow_many_descriptors() const = 0;
};

// The one that the host has named in the variable `cloche_platform`.
Platform& platform();

std::unique_ptr<Platform> make_vm_platform();
std::unique_ptr<Platform> make_gvisor_platform();
std::unique_ptr<Platform> make_container_platform();

// For a platform on which the agent is root, and the code has a uid of its own.
void change_to_user_ids();

}  // namespace cloche::guest
