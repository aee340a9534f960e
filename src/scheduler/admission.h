// Decides whose run goes next, so that the host's CPUs, memory and disk are never promised twice.
//
// Each tenant has a queue of its own. The next run comes from the tenant with the least CPU in use,
// and of those, the one that was served longest ago. If that run does not fit yet, another passes
// it only if its timeout ends before there is sure to be room. So a large run cannot starve, and
// does not stop everyone while it waits for a long one.
//
// It measures nothing itself. monitor.h tells it what sandboxes really use.
#pragma once

#include <map>
#include <memory>

#include "base/error.h"
#include "config/config.h"
#include "io/async.h"

namespace cloche {

// What a server shares out among its callers.
struct Resources {
  int64_t millicpus = 0;
  int64_t memory_mb = 0;
  int64_t disk_mb = 0;

  Resources& operator+=(const Resources& more) {
    return *this = {millicpus + more.millicpus, memory_mb + more.memory_mb, disk_mb + more.disk_mb};
  }
  Resources& operator-=(const Resources& less) {
    return *this = {millicpus - less.millicpus, memory_mb - less.memory_mb, disk_mb - less.disk_mb};
  }
};

// How much more of something a caller may take, when others must find some too. Nobody holds more
// than three times what is left, so one caller stops at three quarters, and several leave some for
// the next. This is Choudhury and Hahne's dynamic threshold, by which switches share buffers.
constexpr int64_t fair_share(int64_t held, int64_t free) { return ((3 * free) - held) / 4; }

struct Tenant {
  std::string name;
  Quota quota;
};

class Admission {
  struct Account;

 public:
  struct Demand {
    Resources resources;
    Duration time{};       // The longest that the work may take.
    bool is_turn = false;  // For a step in an open session. Fair shares do not limit it.
  };

  // A place in the queue, and then the right to run. The destructor gives up either.
  class Ticket {
   public:
    Ticket(Admission& admission, Account& account, Demand demand)
        : admission_(admission), account_(account), demand_(demand) {}
    Ticket(const Ticket&) = delete;
    ~Ticket();

    [[nodiscard]] bool is_admitted() const { return has_cpu() || is_asleep() || waits_for_cpu(); }
    [[nodiscard]] bool has_cpu() const { return state_ == State::Running; }
    [[nodiscard]] bool waits_for_cpu() const { return state_ == State::Ready; }
    [[nodiscard]] bool is_asleep() const { return state_ == State::Asleep; }
    [[nodiscard]] const Resources& demand() const { return demand_.resources; }
    [[nodiscard]] const Resources& held() const { return held_; }

    // Throws Busy if the wait is too long, or there will be no room.
    Task<> wait_for_turn();
    // A run that sleeps holds no CPU. Once awake, it is first in its tenant's queue for one.
    void set_asleep(bool is_asleep);
    // Like `set_asleep`, for a cell that calls a tool. The tool may need a run of its own, so this
    // one no longer counts toward max_running.
    void wait_for_tool();
    // The run is over, but its memory and disk have not been freed yet.
    void release_cpu();
    // Like `release_cpu`, for a session, whose memory and disk will not be freed soon.
    void keep(int64_t memory_mb);
    // Sets the memory that the ticket counts as, and how much of its disk is already written.
    void set_use(int64_t memory_mb, int64_t written_mb);

    bool is_preemptible = false;  // Its timeout can make up for a time without CPUs.

   private:
    friend class Admission;
    enum class State : uint8_t { Queued, Refused, Running, Asleep, Ready, Ending, Keeping };

    // Keeps every total and list in step.
    void change(State state, Resources held);
    [[nodiscard]] Resources without_cpu() const { return {0, held_.memory_mb, held_.disk_mb}; }

    Admission& admission_;
    Account& account_;
    Demand demand_;
    State state_ = State::Refused;  // Until it is put in a queue.
    Resources held_;
    int64_t written_mb_ = 0;
    Clock::time_point since_ = Clock::now();  // When waiting or running began.
    bool is_counted_ = false;                 // In its account's `running`.
    std::string refusal_;
    Latch decided_;
  };

  struct Limits {
    Resources capacity;  // Without the disk, which others can fill and free.
    std::function<int64_t()> free_disk_mb;
    size_t max_queue = 0;
    Duration longest_wait{};
    bool is_shared = false;  // There may be several tenants, so none may take everything.
  };

  // What keeps a run from fitting, besides CPUs.
  struct Shortage {
    bool is_of_disk = false;
    int64_t missing_mb = 0;
    // Set if there is enough, but this tenant has had its share.
    std::optional<std::string> tenant;
    bool is_lasting = false;  // The shortage would remain even when all other runs have ended.
  };

  // `on_change` is called whenever `idle_millicpus` or `shortage` may have changed.
  Admission(Limits limits, std::function<void()> on_change)
      : limits_(std::move(limits)), on_change_(std::move(on_change)) {}

  // Throws Busy or QuotaExceeded, or InvalidRequest if the run could never fit. A run that wants
  // more CPUs than there are gets them all. A demand for no CPUs belongs to admitted work, which
  // may hold the CPUs that others wait for, so it goes first, free of quotas.
  std::unique_ptr<Ticket> enqueue(const Tenant& tenant, Demand demand);
  // Counts the resources as used at once, whether or not they fit.
  std::unique_ptr<Ticket> take(const Tenant& tenant, Resources resources);
  // For work that needs no ticket of its own. Throws QuotaExceeded.
  void charge(const Tenant& tenant) { account_of(tenant).paid_until = next_paid_until(tenant); }
  // For what is on the disk already, and counts only toward the tenant's share.
  void add_stored(const std::string& tenant, int64_t megabytes) {
    accounts_[tenant].stored_mb += megabytes;
  }
  // After the operator has changed the keys. `quota_of` gives a tenant's new quota.
  void reconfigure(bool is_shared, const std::function<Quota(const std::string&)>& quota_of);

  // Starts all that fits. Others need to call it only when they have freed some disk.
  void admit();
  // Takes CPUs from a tenant who has most, for one who has been waiting with fewer.
  void rebalance();
  // Whoever can free memory and disk must watch this. If a lasting shortage cannot be helped, they
  // call `refuse_for_shortage`.
  [[nodiscard]] std::optional<Shortage> shortage() const;
  void refuse_for_shortage();

  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] int64_t idle_millicpus() const {
    return limits_.capacity.millicpus - used_.millicpus;
  }
  // Less than zero if sessions have grown past the capacity.
  [[nodiscard]] int64_t spare_memory_mb() const {
    return limits_.capacity.memory_mb - used_.memory_mb;
  }
  // The disk that is reserved for sandboxes but not yet written.
  [[nodiscard]] int64_t promised_disk_mb() const { return used_.disk_mb - written_mb_; }
  // The disk that would be free if no sandbox existed.
  [[nodiscard]] int64_t whole_disk_mb() const { return limits_.free_disk_mb() + written_mb_; }
  // The disk that the tenant may reserve now.
  [[nodiscard]] int64_t disk_for(const Tenant& tenant);
  [[nodiscard]] Resources kept_by(const Tenant& tenant) { return account_of(tenant).kept; }
  [[nodiscard]] bool lacks_cpus() const;
  // Counts the times that a ticket has been given CPUs.
  [[nodiscard]] uint64_t turns() const { return turns_; }
  [[nodiscard]] size_t running() const { return running_.size(); }
  [[nodiscard]] size_t queued() const { return queued_; }

 private:
  struct Account {
    std::string name;
    Quota quota;
    std::list<Ticket*> queue;
    std::list<Ticket*> ready;  // Admitted, and waiting to get a CPU back.
    int64_t running = 0;
    Resources used, kept;
    int64_t stored_mb = 0;
    uint64_t last_turn = 0;
    // The token bucket: the time by which the quota's rate covers all runs so far.
    Clock::time_point paid_until;
  };

  Account& account_of(const Tenant& tenant);
  // Throws QuotaExceeded if one more run would pass the tenant's rate.
  Clock::time_point next_paid_until(const Tenant& tenant);
  void start(Ticket& ticket);
  static void refuse(Ticket& ticket, std::string cause);
  // The first ticket of each tenant that may run more, the most deserving first.
  [[nodiscard]] std::vector<Ticket*> heads() const;
  [[nodiscard]] Ticket* next_to_run() const;
  [[nodiscard]] Clock::time_point sure_to_fit(const Resources& demand) const;
  // If all tenants hold `used`, and the ticket's own holds `own`.
  [[nodiscard]] std::optional<Shortage> shortage_for(const Ticket& ticket, const Resources& used,
                                                     const Resources& own) const;
  [[nodiscard]] std::optional<std::pair<Ticket*, Shortage>> first_that_cannot_fit() const;
  void make_room(Account& newcomer);
  [[nodiscard]] Error busy(Fault fault, std::string_view cause) const;

  Limits limits_;
  std::function<void()> on_change_;
  std::map<std::string, Account> accounts_;
  Resources used_;
  Resources kept_;  // Held by sessions between their turns.
  int64_t written_mb_ = 0;
  std::list<Ticket*> running_;  // With or without a CPU.
  size_t queued_ = 0;
  uint64_t turns_ = 0;
  double usual_run_seconds_ = 1;  // A moving average, for Retry-After.
};

inline Error shutdown_error() {
  return {Fault::ShuttingDown, "the server is shutting down; use another, or try again soon", 1};
}

}  // namespace cloche
