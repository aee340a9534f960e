// One machine, and the conversation with its agent. The destructor ends both.
#pragma once

#include "base/error.h"
#include "engine/execution.h"
#include "engine/hardware.h"
#include "engine/imports.h"
#include "engine/request.h"
#include "engine/result.h"
#include "engine/streams.h"
#include "net/gateway.h"
#include "wire/link.h"

namespace cloche {

class Sandbox {
 public:
  // `origin` is the snapshot that the machine maps, which is kept for as long.
  Sandbox(SharedHardware hardware, std::unique_ptr<backend::Machine> machine,
          std::shared_ptr<const void> origin = nullptr)
      : hardware_(std::move(hardware)),
        origin_(std::move(origin)),
        machine_(std::move(machine)),
        link_(machine_->channel()) {}

  [[nodiscard]] const SharedHardware& hardware() const { return hardware_; }

  // These run nothing of the user's, and throw BootFailed.

  // Waits for the agent, and gives the guest the time and fresh entropy.
  Task<> greet(bool is_copy = false);
  Task<> attach(wire::Registry registry);
  Task<> prepare(wire::Limits limits, wire::Prepare interpreter);
  // Returns the guest's objection, if it has one. The sandbox is then of no more use.
  Task<std::string> preload(wire::Preload order);
  // Takes a program of our own through every step of a run, and leaves an interpreter waiting.
  Task<> rehearse(Language language, bool is_quiet);
  Task<> open_session(const Request& request, const net::Gateway* gateway, wire::Open order);
  // Each returns a snapshot, and leaves the sandbox of no more use. The first is for one that was
  // booted as savable.
  Task<image::Files> save();
  Task<image::Files> save_copy(const image::Store& store);

  // Fills in `result` as it goes, so that a run that is cancelled still has one. `gateway`
  // is null if it needs no network.
  Task<> run(const Request& request, wire::ArchiveWriter uploads, net::Gateway* gateway,
             Streams& streams, Result& result);

  // For a session: `link` works while `conversation` runs. If the guest fails, it throws `fault`.
  Task<> converse(Task<> conversation, Fault fault);
  wire::Link& link() { return link_; }
  [[nodiscard]] jail::HostUsage usage() const;

  // How much more can be uploaded before the host would kill the code for it.
  [[nodiscard]] uint64_t room_for_uploads() const;

  // These five are for the time of such a conversation.

  // The guest then stands still until `carry_on`.
  Task<> rest();
  // At rest. As Machine::copy.
  Task<image::Files> copy(const image::Store& store, uint64_t most_bytes);
  // Leaves it at rest, and returns the machine that it had. Either may be null.
  std::shared_ptr<backend::Machine> exchange(std::unique_ptr<backend::Machine> machine,
                                             std::shared_ptr<const void> origin);
  Task<> carry_on(bool is_copy);

  // Null while a session is paused, and once the sandbox has begun to end.
  [[nodiscard]] backend::Machine* machine() const { return is_ending_ ? nullptr : machine_.get(); }

  // Between two conversations: true if the machine has died, or has spoken out of turn.
  [[nodiscard]] bool is_broken() const {
    return is_ready(machine_->channel(), POLLIN) || machine_->is_stricken();
  }
  // True if its last greeting is younger than `age`, and the host's clock has not jumped since.
  [[nodiscard]] bool is_fresh(Duration age) const;
  void set_frozen(bool frozen) { machine_->set_frozen(frozen); }
  // Does the destructor's work without blocking.
  Task<> end();

  CpuWait cpu_wait;
  Imports imports;  // Those that its interpreter has done.

 private:
  Task<> configure(const Request& request, const net::Gateway* gateway);
  Task<> serve(const Request& request, wire::ArchiveWriter uploads, net::Gateway* gateway,
               Streams& streams, Result& result);
  Task<> settle();
  Task<> start_up(Task<> step);

  SharedHardware hardware_;
  std::shared_ptr<const void> origin_;
  std::shared_ptr<backend::Machine> machine_;
  wire::Link link_;
  bool is_ending_ = false;
  Clock::time_point greeted_;
  std::chrono::system_clock::time_point date_given_;
  Duration cpu_of_earlier_machines_{};
  Duration cpu_before_{};  // What the rehearsal used is not the run's to answer for.
};

// Moves what the gateway has refused so far to the result.
void note_denials(net::Gateway& gateway, Result& result);

}  // namespace cloche
