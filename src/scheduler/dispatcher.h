// Shares one engine among many callers. A run waits for admission and starts from the pool, and its
// sandbox is torn down after the reply.
#pragma once

#include "scheduler/admission.h"
#include "scheduler/checkpoint_store.h"
#include "scheduler/monitor.h"
#include "scheduler/pool.h"

namespace cloche {

class Dispatcher {
 public:
  // The engine must be open. `is_shared` if there may be several tenants.
  Dispatcher(Engine& engine, const Config& config, bool is_shared, Progress progress);
  Dispatcher(const Dispatcher&) = delete;
  ~Dispatcher();

  // Runs the background tasks, which must be running whenever `run` is called. It ends only by
  // cancellation.
  Task<> maintain();

  // As Engine::run. It also throws Busy and QuotaExceeded.
  Task<Result> run(const RunSpec& run, const Tenant& tenant, Streams& streams, Latch& stop);

  // A sandbox for a session, with the ticket for its memory and disk. `result` tells how it
  // started.
  struct Lease {
    // Once the session is open, it gives up its CPUs, and counts as the memory that it uses.
    void release_cpus() const {
      ticket->keep(Monitor::memory_to_keep(*sandbox, ticket->demand().memory_mb));
    }

    std::unique_ptr<Admission::Ticket> ticket;
    std::unique_ptr<Sandbox> sandbox;
    std::unique_ptr<net::Gateway> gateway;
  };
  Task<Lease> lease(const SessionSpec& session, const Tenant& tenant, Result& result,
                    Progress progress);
  // Reserves the CPUs, the memory and the disk for a sandbox.
  Task<std::unique_ptr<Admission::Ticket>> reserve(const SessionSpec& session,
                                                   const Tenant& tenant);
  // Reserves the CPUs, and `memory_mb` more memory, for one step in a session.
  Task<std::unique_ptr<Admission::Ticket>> take_turn(const SandboxSpec& spec, const ExecSpec& exec,
                                                     const Tenant& tenant, int64_t memory_mb);
  // Reserves only memory, for a session. The request queues only if too little memory is free.
  Task<std::unique_ptr<Admission::Ticket>> reserve_memory(const Tenant& tenant, int64_t memory_mb);

  // Has idle sessions paused, or the cache trimmed, if that would free so much. It reserves
  // nothing.
  Task<> make_room_on_disk(const Tenant& tenant, int64_t disk_mb);
  // Throws Busy if the disk could not hold so many sandboxes even with no others.
  void check_disk_for(const SandboxSpec& spec, size_t count) const;

  // True once a sandbox has started. Until then, `obstacle` is why the last attempt failed.
  [[nodiscard]] bool is_ready() const { return engine_.has_started(); }
  [[nodiscard]] std::optional<Error> obstacle() const {
    return is_ready() ? std::nullopt : obstacle_;
  }
  // True if a usual run would not fit even with no other sandbox.
  [[nodiscard]] bool is_disk_full() const;
  // Is notified whenever the admission's `shortage` may have changed.
  Condition& load_changed() { return load_changed_; }
  Admission& admission() { return admission_; }
  Monitor& monitor() { return monitor_; }
  Engine& engine() { return engine_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  CheckpointStore& checkpoint_store() { return checkpoint_store_; }
  [[nodiscard]] const Admission& admission() const { return admission_; }
  [[nodiscard]] const Pool& pool() const { return pool_; }

 private:
  Task<> start_first_sandbox();
  Task<std::shared_ptr<void>> reserve_for_installer(int64_t memory_mb);
  std::unique_ptr<Admission::Ticket> enqueue(const SandboxSpec& spec, const ExecSpec& exec,
                                             const Tenant& tenant);
  void expect_more(const SandboxSpec& spec, const Imports& imports);

  Engine& engine_;
  Progress progress_;
  SandboxSpec defaults_;
  std::optional<Error> obstacle_;
  size_t installers_ = 0;
  Condition load_changed_;
  Pool pool_;
  Admission admission_;
  Monitor monitor_{admission_, load_changed_};
  CheckpointStore checkpoint_store_;
  TaskGroup teardowns_{progress_};
};

}  // namespace cloche
