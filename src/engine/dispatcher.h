// The engine as a service: runs wait their turn, start from the pool, and are torn down afterwards.
#pragma once

#include "engine/admission.h"
#include "engine/monitor.h"
#include "engine/pool.h"
#include "engine/vault.h"

namespace cloche {

class Dispatcher {
 public:
  // The engine must be open. `is_shared` if there may be several tenants.
  Dispatcher(Engine& engine, const Config& config, bool is_shared, Progress progress);
  Dispatcher(const Dispatcher&) = delete;
  ~Dispatcher();

  // The work in the background, without which `run` must not be called. It ends only by
  // cancellation.
  Task<> maintain();

  // As Engine::run. It also throws Busy and QuotaExceeded.
  Task<Result> run(const Request& request, const Tenant& tenant, Streams& streams, Latch& stop);

  // A sandbox for a session, with the ticket for its memory and disk. `result` tells how it
  // started.
  struct Loan {
    // Once the session is open, it gives up its CPUs, and counts as the memory that it uses.
    void settle() const {
      ticket->keep(Monitor::memory_to_keep(*sandbox, ticket->demand().memory_mb));
    }

    std::unique_ptr<Admission::Ticket> ticket;
    std::unique_ptr<Sandbox> sandbox;
    std::unique_ptr<net::Gateway> gateway;  // Null if it needs no network.
  };
  Task<Loan> lend(const Request& request, const Tenant& tenant, Result& result, Progress progress);
  // The CPUs, the memory and the disk for a sandbox.
  Task<std::unique_ptr<Admission::Ticket>> reserve(const Request& request, const Tenant& tenant);
  static Task<std::unique_ptr<backend::Machine>> restore(const SavedVm& saved);
  // The CPUs, and that much more memory, for some work in a session.
  Task<std::unique_ptr<Admission::Ticket>> take_turn(const Request& request, const Tenant& tenant,
                                                     int64_t memory_mb);
  // Memory alone, for a session. It joins the queue only if there is too little.
  Task<std::unique_ptr<Admission::Ticket>> reserve_memory(const Tenant& tenant, int64_t memory_mb);

  // Has idle sessions paused, or the cache trimmed, if that would free so much. It promises
  // nothing.
  Task<> make_room_on_disk(const Tenant& tenant, int64_t disk_mb);
  // Throws Busy if the disk could not hold so many sandboxes even with no others.
  void check_disk_for(const Request& request, size_t count) const;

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
  Vault& vault() { return vault_; }
  [[nodiscard]] const Admission& admission() const { return admission_; }
  [[nodiscard]] const Pool& pool() const { return pool_; }

  // Counts a step that shares another's turn against the rate. Throws QuotaExceeded.
  void charge(const Tenant& tenant) { admission_.charge(tenant); }

 private:
  Task<> prove_host();
  Task<std::shared_ptr<void>> reserve_for_installer(int64_t memory_mb);
  void expect_more(const Request& request, const Imports& imports);

  Engine& engine_;
  Progress progress_;
  Request usual_;
  std::optional<Error> obstacle_;
  size_t installers_ = 0;
  Condition load_changed_;
  Pool pool_;
  Admission admission_;
  Monitor monitor_{admission_, load_changed_};
  Vault vault_;
  TaskGroup teardowns_{progress_};
};

}  // namespace cloche
