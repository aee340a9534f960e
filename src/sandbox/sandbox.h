// One machine, and the conversation with its agent. The destructor ends both.
#pragma once

#include "api/result.h"
#include "api/specs.h"
#include "api/streams.h"
#include "backend/hardware.h"
#include "base/error.h"
#include "net/gateway.h"
#include "sandbox/execution.h"
#include "sandbox/preload.h"
#include "wire/link.h"

namespace cloche {

class Sandbox {
 public:
  // `origin` is the snapshot that the machine maps, and is kept alive with it. A saved session has
  // no machine at first.
  Sandbox(SharedHardware hardware, std::unique_ptr<backend::Machine> machine,
          std::shared_ptr<const void> origin = nullptr)
      : hardware_(std::move(hardware)),
        origin_(std::move(origin)),
        machine_(std::move(machine)),
        link_(machine_ ? machine_->channel() : -1) {}

  [[nodiscard]] const SharedHardware& hardware() const { return hardware_; }

  // These run nothing of the user's, and throw BootFailed.

  // Waits for the agent, and gives the guest the time and fresh entropy.
  Task<> handshake(bool is_copy = false);
  Task<> mount(bool root);
  Task<> attach(wire::Registry registry);
  // It also applies the changes that an image has, and throws InvalidRequest if they do not fit.
  Task<> prepare(wire::Limits limits, wire::Prepare interpreter);
  // Returns the side effect by which a program could detect the preloading, or "" if there is none.
  // After a side effect, the sandbox must be discarded.
  Task<std::string> preload(wire::Preload message);
  // Takes a program of our own through every step of a run, and leaves an interpreter waiting.
  Task<> warm_up(Language language, bool is_quiet);
  // It throws InvalidRequest for a user or a folder that the guest lacks.
  Task<wire::Folders> open_session(const SessionSpec& session, const net::Gateway* gateway);
  // Each returns a snapshot, after which the sandbox must be discarded. `save` needs a sandbox that
  // was booted as savable.
  Task<store::Files> save();
  Task<store::Files> save_copy(const store::Store& store);

  // Fills in `result` as it goes, so that a run that is cancelled still has one. `gateway`
  // is null if it needs no network.
  Task<> run(const RunSpec& run, wire::ArchiveWriter uploads, net::Gateway* gateway,
             Streams& streams, Result& result);

  // For a session: `link` works while `conversation` runs. If the guest fails, it throws `fault`.
  Task<> drive_link(Task<> conversation, Fault fault);
  wire::Link& link() { return link_; }
  // The CPU time that the host measures, including machines that `exchange` has replaced.
  [[nodiscard]] Duration cpu_time() const;
  // Puts in the result what the sandbox has used since `cpu_time` was `cpu_before`.
  void record_usage(Duration cpu_before, Result& result) const;

  // How much more can be uploaded before the host would kill the code for it.
  [[nodiscard]] uint64_t room_for_uploads() const;

  // These four may be called only while `drive_link` runs.

  // The guest then stands still until `resume`.
  Task<> quiesce();
  // As Machine::copy. The sandbox must be quiesced.
  Task<store::Files> copy(const store::Store& store, uint64_t most_bytes);
  // Replaces the machine, and returns the old one. Either may be null. The sandbox is then
  // quiesced.
  std::shared_ptr<backend::Machine> exchange(std::shared_ptr<backend::Machine> machine,
                                             std::shared_ptr<const void> origin);
  Task<> resume(bool is_copy);

  [[nodiscard]] const std::shared_ptr<const void>& origin() const { return origin_; }
  // Null while a session is paused, and once the sandbox has begun to end.
  [[nodiscard]] backend::Machine* machine() const { return is_ending_ ? nullptr : machine_.get(); }

  // Outside `drive_link`: true if the machine has died, or has sent something unasked.
  [[nodiscard]] bool is_broken() const {
    return is_ready(machine_->channel(), POLLIN) || machine_->is_killed_or_stopped();
  }
  // True if its last handshake is younger than `age`, and the host's clock has not jumped since.
  [[nodiscard]] bool is_fresh(Duration age) const;
  void set_frozen(bool frozen) { machine_->set_frozen(frozen); }
  // Does the destructor's work without blocking.
  Task<> end();

  CpuWait cpu_wait;
  Imports imports;  // The imports that its interpreter has done.

 private:
  Task<wire::Folders> configure(const SandboxSpec& spec, const net::Gateway* gateway);
  Task<> serve(const RunSpec& run, wire::ArchiveWriter uploads, net::Gateway* gateway,
               Streams& streams, Result& result);
  Task<bool> run_program(const SandboxSpec& spec, const ExecSpec& exec, Streams& streams,
                         Result& result);
  Task<bool> run_cases(const SandboxSpec& spec, Streams& streams, Result& whole);
  Task<> apply_changes();
  Task<> quiesce_for_snapshot();
  Task<> start_up(Task<> step);

  SharedHardware hardware_;
  std::shared_ptr<const void> origin_;
  std::shared_ptr<backend::Machine> machine_;
  wire::Link link_;
  bool is_warmed_up_ = false, is_ending_ = false;
  Clock::time_point handshake_time_;
  std::chrono::system_clock::time_point date_given_;
  Duration cpu_of_earlier_machines_{};
  Duration cpu_before_{};  // What the warm-up used does not count toward the run.
};

// Moves what the gateway has refused so far to the result.
void note_denials(net::Gateway& gateway, Result& result);

}  // namespace cloche
