// Decides whose run goes next, so that the host's CPUs and memory are never promised twice.
//
// Each tenant has a queue of its own. The next run comes from the tenant with the least CPU in use,
// and of those, the one that was served longest ago. If that run does not fit yet, another passes
// it only if its timeout ends before there is sure to be room. So a large run cannot starve, and
// does not stop everyone while it waits for a long one.
#pragma once

#include <map>
#include <memory>

#include "base/async.h"
#include "base/error.h"
#include "engine/config.h"

namespace cloche {

struct Resources {
  int64_t millicpus = 0;
  int64_t memory_mb = 0;
  Duration time{};  // At most.
};

struct Tenant {
  std::string name;
  Quota quota;
};

class Admission {
  struct Account;

 public:
  // A place in the queue, and then the right to run. The destructor gives up either.
  class Ticket {
   public:
    Ticket(Admission& admission, Account& account, Resources demand)
        : admission_(admission), account_(account), demand_(demand) {}
    Ticket(const Ticket&) = delete;
    ~Ticket();

    [[nodiscard]] bool is_admitted() const { return state_ == State::Running; }
    // Throws Busy if the wait is too long, or if its place goes to a tenant who has fewer.
    Task<> wait_for_turn();
    // The run is over, but its memory has not been freed yet.
    void release_cpu();
    // As that, for a session, whose memory is not worth waiting for.
    void keep_memory();

   private:
    friend class Admission;
    enum class State : uint8_t { Queued, Displaced, Running, Ending, Keeping, Outgrown };

    Admission& admission_;
    Account& account_;
    Resources demand_;
    State state_ = State::Queued;
    Clock::time_point since_ = Clock::now();  // It began to wait, or to run.
    Latch decided_;
  };

  struct Limits {
    Resources capacity;
    size_t max_queue = 0;
    Duration longest_wait{};
  };

  // `on_change` is called whenever `idle_millicpus` may have changed.
  Admission(Limits limits, std::function<void()> on_change)
      : limits_(limits), on_change_(std::move(on_change)) {}

  // Throws Busy or QuotaExceeded, or InvalidRequest if the run could never fit. A run that wants
  // more CPUs than there are gets them all.
  std::unique_ptr<Ticket> enqueue(const Tenant& tenant, Resources demand);
  // For work that needs no ticket of its own. Throws QuotaExceeded.
  void charge(const Tenant& tenant) { accounts_[tenant.name].paid_until = price_of_run(tenant); }

  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] int64_t idle_millicpus() const {
    return limits_.capacity.millicpus - used_.millicpus;
  }
  [[nodiscard]] size_t running() const { return running_.size(); }
  [[nodiscard]] size_t queued() const { return queued_; }

 private:
  struct Account {
    Quota quota;
    std::list<Ticket*> queue;
    int64_t running = 0;
    int64_t millicpus = 0;
    uint64_t last_turn = 0;
    // When the runs so far would have been spent, at the quota's rate.
    Clock::time_point paid_until;
  };

  // The account's next `paid_until`.
  Clock::time_point price_of_run(const Tenant& tenant);
  void admit();
  [[nodiscard]] Ticket* next_to_run() const;
  [[nodiscard]] Clock::time_point sure_to_fit(const Resources& demand) const;
  void dequeue(Ticket& ticket);
  [[nodiscard]] bool can_ever_fit(const Resources& demand) const;
  void make_room(Account& newcomer);
  [[nodiscard]] Error busy(Fault fault, std::string_view cause) const;

  Limits limits_;
  std::function<void()> on_change_;
  std::map<std::string, Account> accounts_;
  Resources used_;
  int64_t kept_mb_ = 0;  // By sessions.
  std::list<const Ticket*> running_;
  size_t queued_ = 0;
  uint64_t turns_ = 0;
  double usual_run_seconds_ = 1;  // A moving average, for Retry-After.
};

inline Error shutdown_error() {
  return {Fault::ShuttingDown, "the server is shutting down; use another, or try again soon", 1};
}

}  // namespace cloche
