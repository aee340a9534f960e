#include "scheduler/admission.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace cloche {

namespace {

// For a tenant without max_running. Sleeping runs hold no CPU, but they may all wake at once.
constexpr int64_t kMostRunsPerCpu = 4;
// A run must wait this long before it may preempt another tenant's run.
constexpr Duration kWaitBeforePreemption = 300ms;

std::string describe(const Admission::Shortage& shortage) {
  if (shortage.tenant) {
    return cat("the key ", quote(*shortage.tenant), " holds its share of the server's ",
               shortage.is_of_disk
                   ? "disk, so close some sessions, discard checkpoints or lower disk_mb"
                   : "memory, so close some sessions or lower memory_mb");
  }
  return shortage.is_of_disk
             ? "the cache's disk has too little room, so make room on it or lower disk_mb"
             : "sessions hold too much of the server's memory (capacity_memory_mb), so close some "
               "or lower memory_mb";
}

}  // namespace

Admission::Ticket::~Ticket() {
  release_cpu();
  admission_.written_mb_ -= written_mb_;
  change(State::Refused, {});
  admission_.admit();
}

void Admission::Ticket::change(State state, Resources held) {
  const bool was_admitted = is_admitted();
  if (state_ == State::Queued) account_.queue.remove(this), --admission_.queued_;
  if (state_ == State::Ready && state != State::Ready) account_.ready.remove(this);
  if (state == State::Queued) {
    account_.queue.insert(demand().millicpus == 0 ? account_.queue.begin() : account_.queue.end(),
                          this);
    ++admission_.queued_;
  }
  if (state == State::Ready && state_ != State::Ready) account_.ready.push_back(this);
  for (Resources* total : {&admission_.used_, &account_.used}) (*total -= held_) += held;
  for (Resources* total : {&admission_.kept_, &account_.kept}) {
    if (state_ == State::Keeping) *total -= held_;
    if (state == State::Keeping) *total += held;
  }
  state_ = state;
  held_ = held;
  if (is_admitted() == was_admitted) return;
  is_admitted() ? admission_.running_.push_back(this) : void(admission_.running_.remove(this));
  account_.running += is_admitted() ? 1 : -int{is_counted_};
  is_counted_ = is_admitted();
}

Task<> Admission::Ticket::wait_for_turn() {
  co_await within(admission_.limits_.longest_wait, decided_.wait());
  if (state_ == State::Refused) throw admission_.busy(Fault::Busy, refusal_);
  if (state_ == State::Queued) {
    throw admission_.busy(
        Fault::Busy, cat("the run's turn did not come in ", admission_.limits_.longest_wait / 1s,
                         " s (max_queue_seconds)"));
  }
}

void Admission::Ticket::set_asleep(bool is_asleep) {
  if (!is_admitted() || is_asleep == this->is_asleep()) return;
  change(is_asleep ? State::Asleep : State::Ready, without_cpu());
  admission_.admit();
}

void Admission::Ticket::wait_for_tool() {
  if (std::exchange(is_counted_, false)) --account_.running;
  set_asleep(true);
  admission_.admit();
}

void Admission::Ticket::release_cpu() {
  if (!is_admitted()) return;
  change(State::Ending, without_cpu());
  double& usual = admission_.usual_run_seconds_;
  usual += (in_seconds(Clock::now() - since_) - usual) / 8;
  admission_.admit();
}

void Admission::Ticket::keep(int64_t memory_mb) {
  change(State::Keeping, {0, memory_mb, held_.disk_mb});
  admission_.admit();
}

void Admission::Ticket::set_use(int64_t memory_mb, int64_t written_mb) {
  written_mb = std::min(written_mb, held_.disk_mb);
  admission_.written_mb_ += written_mb - std::exchange(written_mb_, written_mb);
  if (memory_mb == held_.memory_mb) return;
  change(state_, {held_.millicpus, memory_mb, held_.disk_mb});
  admission_.admit();
}

Admission::Account& Admission::account_of(const Tenant& tenant) {
  Account& account = accounts_[tenant.name];
  account.name = tenant.name;
  account.quota = tenant.quota;
  return account;
}

void Admission::reconfigure(bool is_shared,
                            const std::function<Quota(const std::string&)>& quota_of) {
  limits_.is_shared = is_shared;
  for (auto& [name, account] : accounts_) account.quota = quota_of(name);
  admit();
}

std::unique_ptr<Admission::Ticket> Admission::enqueue(const Tenant& tenant, Demand demand) {
  Resources& wanted = demand.resources;
  if (wanted.memory_mb > limits_.capacity.memory_mb) {
    fail(Fault::InvalidRequest, "the run's sandbox needs ", wanted.memory_mb,
         " MB, and the server has ", limits_.capacity.memory_mb,
         " (capacity_memory_mb); lower memory_mb");
  }
  wanted.millicpus = std::min(wanted.millicpus, limits_.capacity.millicpus);
  Account& account = account_of(tenant);
  const Quota& quota = account.quota;
  const auto paid_until = wanted.millicpus > 0 ? next_paid_until(tenant) : account.paid_until;

  auto ticket = std::make_unique<Ticket>(*this, account, demand);
  ticket->change(Ticket::State::Queued, {});
  admit();
  if (wanted.millicpus == 0) return ticket;
  if (quota.max_waiting > 0 && std::ssize(account.queue) > quota.max_waiting) {
    throw busy(Fault::QuotaExceeded, cat("the key ", quote(tenant.name), " has ", quota.max_waiting,
                                         " runs waiting already (max_waiting)"));
  }
  if (queued_ > limits_.max_queue) make_room(account);
  account.paid_until = paid_until;
  return ticket;
}

std::unique_ptr<Admission::Ticket> Admission::take(const Tenant& tenant, Resources resources) {
  auto ticket = std::make_unique<Ticket>(*this, account_of(tenant), Demand{resources});
  ticket->change(Ticket::State::Ending, resources);
  return ticket;
}

int64_t Admission::disk_for(const Tenant& tenant) {
  const Account& account = account_of(tenant);
  const int64_t free = whole_disk_mb() - used_.disk_mb;
  return std::max<int64_t>(
      limits_.is_shared ? fair_share(account.used.disk_mb + account.stored_mb, free) : free, 0);
}

bool Admission::lacks_cpus() const {
  return std::ranges::any_of(accounts_,
                             [](const auto& entry) { return !entry.second.ready.empty(); });
}

// A token bucket: a minute's runs may come at once.
Clock::time_point Admission::next_paid_until(const Tenant& tenant) {
  const Quota& quota = tenant.quota;
  const auto now = Clock::now();
  const Duration price = quota.runs_per_minute > 0 ? Duration(1min) / quota.runs_per_minute : 0s;
  const auto paid_until = std::max(accounts_[tenant.name].paid_until, now) + price;
  if (paid_until > now + 1min) {
    const int64_t wait = std::chrono::ceil<std::chrono::seconds>(paid_until - now - 1min).count();
    throw Error(Fault::QuotaExceeded,
                cat("the key ", quote(tenant.name), " has had its ", quota.runs_per_minute,
                    " runs a minute (runs_per_minute); try again in ", wait, " s"),
                wait);
  }
  return paid_until;
}

// The longest queue loses its last run, so that no tenant can shut the others out.
void Admission::make_room(Account& newcomer) {
  Account* longest = &newcomer;
  for (auto& [name, account] : accounts_) {
    if (account.queue.size() > longest->queue.size()) longest = &account;
  }
  if (longest == &newcomer) {
    throw busy(Fault::Busy, cat("the queue is full, at ", limits_.max_queue, " runs (max_queue)"));
  }
  refuse(*longest->queue.back(), "the queue is full");
}

void Admission::refuse(Ticket& ticket, std::string cause) {
  ticket.change(Ticket::State::Refused, {});
  ticket.refusal_ = std::move(cause);
  ticket.decided_.set();
}

// A tenant who holds nothing may take all that there is, or a large run could never fit.
std::optional<Admission::Shortage> Admission::shortage_for(const Ticket& ticket,
                                                           const Resources& used,
                                                           const Resources& own) const {
  if (ticket.is_admitted()) return std::nullopt;
  const Resources& wanted = ticket.demand();
  const Account& account = ticket.account_;
  const int64_t memory_mb = limits_.capacity.memory_mb - used.memory_mb;
  const int64_t disk_mb = wanted.disk_mb > 0 ? whole_disk_mb() - used.disk_mb : 0;
  if (wanted.memory_mb > std::max<int64_t>(memory_mb, 0))
    return Shortage{.is_of_disk = false, .missing_mb = wanted.memory_mb - memory_mb};
  if (wanted.disk_mb > disk_mb)
    return Shortage{.is_of_disk = true, .missing_mb = wanted.disk_mb - disk_mb};
  if (!limits_.is_shared || ticket.demand_.is_turn) return std::nullopt;
  if (own.memory_mb > 0 && wanted.memory_mb > fair_share(own.memory_mb, memory_mb))
    return Shortage{.is_of_disk = false, .tenant = account.name};
  const int64_t own_disk_mb = own.disk_mb + account.stored_mb;
  if (own.disk_mb > 0 && wanted.disk_mb > 0 && wanted.disk_mb > fair_share(own_disk_mb, disk_mb))
    return Shortage{.is_of_disk = true, .tenant = account.name};
  return std::nullopt;
}

std::optional<std::pair<Admission::Ticket*, Admission::Shortage>> Admission::first_that_cannot_fit()
    const {
  for (const auto& [name, account] : accounts_) {
    if (account.queue.empty()) continue;
    if (auto lack = shortage_for(*account.queue.front(), kept_, account.kept))
      return std::pair(account.queue.front(), std::move(*lack));
  }
  return std::nullopt;
}

std::optional<Admission::Shortage> Admission::shortage() const {
  if (auto found = first_that_cannot_fit()) {
    found->second.is_lasting = true;
    return found->second;
  }
  if (queued_ == 0 || kept_.memory_mb == 0) return std::nullopt;
  for (const Ticket* head : heads()) {
    auto lack = shortage_for(*head, used_, head->account_.used);
    if (lack && head->demand().millicpus <= idle_millicpus()) return lack;
  }
  return std::nullopt;
}

// A run that cannot fit must not stay first in its queue: it would hold up the cells after which a
// session might close.
void Admission::refuse_for_shortage() {
  if (const auto found = first_that_cannot_fit()) refuse(*found->first, describe(found->second));
  admit();
}

Clock::time_point Admission::sure_to_fit(const Resources& demand) const {
  std::multimap<Clock::time_point, Resources> endings;
  Resources spare = {limits_.capacity.millicpus, limits_.capacity.memory_mb, whole_disk_mb()};
  spare -= kept_;
  for (const Ticket* run : running_) {
    endings.emplace(run->since_ + run->demand_.time, run->held_);
    spare -= run->held_;
  }
  Clock::time_point time;
  for (const auto& [end, share] : endings) {
    if (spare.millicpus >= demand.millicpus && spare.memory_mb >= demand.memory_mb &&
        spare.disk_mb >= demand.disk_mb)
      break;
    spare += share;
    time = end;
  }
  return time;
}

std::vector<Admission::Ticket*> Admission::heads() const {
  std::vector<Ticket*> heads;
  for (const auto& [name, account] : accounts_) {
    int64_t most = account.quota.max_running;
    if (most == 0) most = kMostRunsPerCpu * limits_.capacity.millicpus / 1000;
    Ticket* first = account.queue.empty() ? nullptr : account.queue.front();
    if (!account.ready.empty()) heads.push_back(account.ready.front());
    if (first != nullptr &&
        (first->demand().millicpus == 0 || (account.ready.empty() && account.running < most)))
      heads.push_back(first);
  }
  std::ranges::sort(heads, {}, [](const Ticket* head) {
    return std::tuple(head->account_.used.millicpus, head->account_.last_turn, head->since_);
  });
  return heads;
}

Admission::Ticket* Admission::next_to_run() const {
  auto must_end_by = Clock::time_point::max();
  for (Ticket* head : heads()) {
    const auto lack = shortage_for(*head, used_, head->account_.used);
    if (lack && lack->tenant) continue;  // It waits for its tenant's own runs.
    const bool fits = !lack && head->demand().millicpus <= idle_millicpus();
    // Admitted work may always go ahead, since that only makes it free its resources sooner.
    const bool is_under_way = head->is_admitted() || head->demand().millicpus == 0;
    if (fits && (is_under_way || Clock::now() + head->demand_.time < must_end_by)) return head;
    if (fits) continue;
    const Resources wanted =
        head->is_admitted() ? Resources{head->demand().millicpus} : head->demand();
    must_end_by = std::min(must_end_by, sure_to_fit(wanted));
  }
  return nullptr;
}

void Admission::start(Ticket& ticket) {
  Resources held = ticket.is_admitted() ? ticket.held_ : ticket.demand();
  held.millicpus = ticket.demand().millicpus;
  if (!ticket.is_admitted()) ticket.since_ = Clock::now();
  ticket.change(Ticket::State::Running, held);
  ticket.account_.last_turn = ++turns_;
  ticket.decided_.set();
}

void Admission::admit() {
  while (Ticket* next = next_to_run()) start(*next);
  on_change_();
}

// The tenant who loses a CPU still has as many as the other, so it never goes back and forth.
void Admission::rebalance() {
  const auto waiting = heads();
  if (waiting.empty()) return;
  Ticket& head = *waiting.front();
  const int64_t wanted = head.demand().millicpus;
  if (Clock::now() < head.since_ + kWaitBeforePreemption ||
      shortage_for(head, used_, head.account_.used))
    return;
  for (Ticket* run : std::views::reverse(running_)) {
    const int64_t freed = run->held_.millicpus;
    if (!run->is_preemptible || freed == 0 || idle_millicpus() + freed < wanted ||
        run->account_.used.millicpus - freed < head.account_.used.millicpus + wanted)
      continue;
    run->change(Ticket::State::Ready, run->without_cpu());
    start(head);
    return admit();
  }
}

// Retry-After is the time that half the queue would take.
Error Admission::busy(Fault fault, std::string_view cause) const {
  const double rounds =
      static_cast<double>(queued_) / static_cast<double>(std::max<size_t>(running(), 1));
  const auto wait = std::clamp<int64_t>(std::lround(rounds * usual_run_seconds_ / 2), 1, 60);
  return {fault, cat(cause, "; try again in ", wait, " s"), wait};
}

}  // namespace cloche
