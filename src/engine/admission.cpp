#include "engine/admission.h"

#include <algorithm>
#include <cmath>

namespace cloche {

namespace {

constexpr std::string_view kHeldBySessions =
    "sessions hold too much of the server's memory (capacity_memory_mb), so close some or lower "
    "memory_mb";

}  // namespace

Admission::Ticket::~Ticket() {
  if (state_ == State::Queued) admission_.dequeue(*this);
  release_cpu();
  if (state_ == State::Keeping) admission_.kept_mb_ -= demand_.memory_mb;
  if (state_ == State::Ending || state_ == State::Keeping)
    admission_.used_.memory_mb -= demand_.memory_mb;
  admission_.admit();
}

Task<> Admission::Ticket::wait_for_turn() {
  co_await within(admission_.limits_.longest_wait, decided_.wait());
  if (state_ == State::Displaced) throw admission_.busy(Fault::Busy, "the queue is full");
  if (state_ == State::Outgrown) throw admission_.busy(Fault::Busy, kHeldBySessions);
  if (state_ == State::Queued) {
    throw admission_.busy(
        Fault::Busy, cat("the run's turn did not come in ", admission_.limits_.longest_wait / 1s,
                         " s (max_queue_seconds)"));
  }
}

void Admission::Ticket::release_cpu() {
  if (state_ != State::Running) return;
  state_ = State::Ending;
  --account_.running;
  account_.millicpus -= demand_.millicpus;
  admission_.running_.remove(this);
  admission_.used_.millicpus -= demand_.millicpus;
  double& usual = admission_.usual_run_seconds_;
  usual += (in_seconds(Clock::now() - since_) - usual) / 8;
  admission_.admit();
}

// What waits for that memory would hold up the very cells after which the session might close.
void Admission::Ticket::keep_memory() {
  admission_.kept_mb_ += demand_.memory_mb;
  for (auto& [name, account] : admission_.accounts_) {
    for (Ticket* waiting : std::list(account.queue)) {
      if (admission_.can_ever_fit(waiting->demand_)) continue;
      admission_.dequeue(*waiting);
      waiting->state_ = State::Outgrown;
      waiting->decided_.set();
    }
  }
  release_cpu();
  state_ = State::Keeping;
}

bool Admission::can_ever_fit(const Resources& demand) const {
  return demand.memory_mb <= limits_.capacity.memory_mb - kept_mb_;
}

std::unique_ptr<Admission::Ticket> Admission::enqueue(const Tenant& tenant, Resources demand) {
  if (demand.memory_mb > limits_.capacity.memory_mb) {
    fail(Fault::InvalidRequest, "the run's sandbox needs ", demand.memory_mb,
         " MB, and the server has ", limits_.capacity.memory_mb,
         " (capacity_memory_mb); lower memory_mb");
  }
  if (!can_ever_fit(demand)) throw busy(Fault::Busy, kHeldBySessions);
  demand.millicpus = std::min(demand.millicpus, limits_.capacity.millicpus);
  Account& account = accounts_[tenant.name];
  const Quota& quota = account.quota = tenant.quota;
  const auto paid_until = price_of_run(tenant);

  auto ticket = std::make_unique<Ticket>(*this, account, demand);
  account.queue.push_back(ticket.get());
  ++queued_;
  admit();
  if (quota.max_waiting > 0 && std::ssize(account.queue) > quota.max_waiting) {
    throw busy(Fault::QuotaExceeded, cat("the key ", quote(tenant.name), " has ", quota.max_waiting,
                                         " runs waiting already (max_waiting)"));
  }
  if (queued_ > limits_.max_queue) make_room(account);
  account.paid_until = paid_until;
  return ticket;
}

// A minute's runs may come at once.
Clock::time_point Admission::price_of_run(const Tenant& tenant) {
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
  Ticket& last = *longest->queue.back();
  dequeue(last);
  last.state_ = Ticket::State::Displaced;
  last.decided_.set();
}

void Admission::dequeue(Ticket& ticket) {
  ticket.account_.queue.remove(&ticket);
  --queued_;
}

Clock::time_point Admission::sure_to_fit(const Resources& demand) const {
  std::multimap<Clock::time_point, Resources> endings;
  Resources spare = {limits_.capacity.millicpus, limits_.capacity.memory_mb - kept_mb_};
  for (const Ticket* run : running_) {
    endings.emplace(run->since_ + run->demand_.time, run->demand_);
    spare = {spare.millicpus - run->demand_.millicpus, spare.memory_mb - run->demand_.memory_mb};
  }
  Clock::time_point time;
  for (const auto& [end, share] : endings) {
    if (spare.millicpus >= demand.millicpus && spare.memory_mb >= demand.memory_mb) break;
    spare = {spare.millicpus + share.millicpus, spare.memory_mb + share.memory_mb};
    time = end;
  }
  return time;
}

Admission::Ticket* Admission::next_to_run() const {
  std::vector<Ticket*> heads;
  for (const auto& [name, account] : accounts_) {
    const int64_t most = account.quota.max_running;
    if (!account.queue.empty() && (most == 0 || account.running < most))
      heads.push_back(account.queue.front());
  }
  std::ranges::sort(heads, {}, [](const Ticket* head) {
    return std::tuple(head->account_.millicpus, head->account_.last_turn, head->since_);
  });
  auto must_end_by = Clock::time_point::max();
  for (Ticket* head : heads) {
    const auto [millicpus, memory_mb, time] = head->demand_;
    const bool fits =
        millicpus <= idle_millicpus() && used_.memory_mb + memory_mb <= limits_.capacity.memory_mb;
    if (fits && Clock::now() + time < must_end_by) return head;
    if (!fits) must_end_by = std::min(must_end_by, sure_to_fit(head->demand_));
  }
  return nullptr;
}

void Admission::admit() {
  while (Ticket* next = next_to_run()) {
    Ticket& ticket = *next;
    Account& account = ticket.account_;
    dequeue(ticket);
    used_ = {used_.millicpus + ticket.demand_.millicpus,
             used_.memory_mb + ticket.demand_.memory_mb};
    running_.push_back(&ticket);
    ++account.running;
    account.millicpus += ticket.demand_.millicpus;
    account.last_turn = ++turns_;
    ticket.state_ = Ticket::State::Running;
    ticket.since_ = Clock::now();
    ticket.decided_.set();
  }
  on_change_();
}

// The advice is the time that half the queue would take.
Error Admission::busy(Fault fault, std::string_view cause) const {
  const double rounds =
      static_cast<double>(queued_) / static_cast<double>(std::max<size_t>(running(), 1));
  const auto wait = std::clamp<int64_t>(std::lround(rounds * usual_run_seconds_ / 2), 1, 60);
  return {fault, cat(cause, "; try again in ", wait, " s"), wait};
}

}  // namespace cloche
