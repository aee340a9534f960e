// A session's life, and what all of its steps share.
#include "engine/session/session.h"

#include "base/hash.h"
#include "base/random.h"
#include "base/scope_exit.h"
#include "engine/execution.h"

namespace cloche {
namespace {

constexpr Duration kStepOvertime = wire::kCellOvertimeSeconds * 1s;
constexpr Duration kStopTime = kStepOvertime + wire::kStartAllowanceSeconds * 1s;

[[noreturn]] void overran() {
  fail(Fault::GuestFailure, "the sandbox did not stop when it was told to, so it was destroyed");
}

// Once the code has ended, its output may take as long as its reader does.
Task<> pass_on_stop(wire::Job& job, Latch& stop, Latch& exited) {
  co_await stop.wait();
  job.stop();
  const bool has_obeyed = co_await race(exited.wait(), job.elapse(kStopTime));
  if (!has_obeyed) overran();
  co_await forever();
}

Task<> collect(wire::Link& link, std::optional<wire::Backlog>& backlog) {
  wire::Job job(link, wire::Collect());
  backlog = co_await job.expect_within<wire::Backlog>(kStopTime);
}

}  // namespace

Error ended_error(std::string_view cause) {
  return {Fault::SessionEnded, cat("the session has ended: ", cause, "; make a new one")};
}

std::string new_id() { return digest_of(random_bytes(32)).substr(0, 32); }

Session::Session(Tenant owner, SessionRequest request, Dispatcher& dispatcher,
                 Dispatcher::Loan loan, Result blank, OnEnd on_end, const Checkpoint* origin)
    : id_(new_id()),
      owner_(std::move(owner)),
      request_(std::move(request)),
      dispatcher_(dispatcher),
      loan_(std::move(loan)),
      blank_(std::move(blank)),
      on_end_(std::move(on_end)),
      tool_calls_(link(), request_.tools) {
  record_.packages[request_.request.registry()] = request_.request.packages;
  if (loan_.gateway)
    loan_.gateway->exposed().set_doorbell([this] {
      watch_.update_priority();
      return wake();
    });
  buffers_->keep(0);
  if (origin != nullptr) take_up(*origin);
}

Task<> Session::live() {
  const ScopeExit leave([this] { gone_.set(); });
  try {
    auto life =
        either(either(ended_.wait(), keep_time()), jobs_.keep_up([this] { return do_chores(); }));
    co_await loan_.sandbox->converse(std::move(life), Fault::GuestFailure);
  } catch (const std::exception& failure) {
    if (is_cancellation(failure)) throw;
    end(as_error(failure).what());
  }
  co_await changed_.until([this] { return moves_.empty(); });
  loan_.gateway.reset();
  co_await loan_.sandbox->end();
  loan_.ticket.reset();
  buffers_.reset();
  checkpoints_.clear();
  paused_.reset();
}

Workload Session::workload() const {
  const size_t connections = loan_.gateway ? loan_.gateway->connections() : 0;
  uint64_t buffered = connections * 2 * wire::kWindow;
  for (const auto& [number, command] : commands_) buffered += command->bytes_held();
  return {.sandbox = loan_.sandbox.get(),
          .turn = active_turn(),
          .session = loan_.ticket.get(),
          .buffers = buffers_.get(),
          .buffers_mb = static_cast<int64_t>(buffered / kMiB),
          .runs_code = is_busy() && moves_.empty(),
          .has_caller = users_ > 0 || connections > 0,
          .has_commands = background_.size() > 0,
          .is_moving = !moves_.empty()};
}

Task<> Session::do_chores() {
  auto chores = either(background_.run(), tool_calls_.serve());
  if (!loan_.gateway) return chores;
  return either(std::move(chores),
                connections_.keep_up([this] { return loan_.gateway->serve(link()); }));
}

void Session::end(std::string cause) {
  if (!ended_.is_set()) ending_ = std::move(cause);
  ended_.set();
}

// The idle time can end no sooner than a whole timeout from now, so no use has to wake this.
Task<> Session::keep_time() {
  const ScopeExit leave([this] { halted_.set(); });
  const Duration idle_timeout = from_seconds(request_.idle_timeout);
  const Duration lifetime = from_seconds(request_.max_lifetime);
  const auto idle = [this] {
    return is_paused() && !is_paused_for_room_ ? Duration() : idle_time();
  };
  while (age() < lifetime && idle() < idle_timeout) {
    co_await sleep_for(std::min(lifetime - age(), idle_timeout - idle()));
  }
  end(age() >= lifetime
          ? cat("it expired at the age of ", request_.max_lifetime, " s (max_lifetime)")
          : cat("it expired after ", request_.idle_timeout, " s without use (idle_timeout)"));
}

// Makes the work a use of the session, and ends it if the session ends.
Task<> Session::hold(Task<> work) {
  ++users_;
  watch_.update_priority();
  const ScopeExit leave([&] {
    --users_;
    last_use_ = Clock::now();
    watch_.update_priority();
  });
  bool is_done = false;
  try {
    if (!ended_.is_set()) is_done = co_await race(std::move(work), ended_.wait());
  } catch (const Error& error) {
    if (error.fault() == Fault::GuestFailure) end(error.what());
    throw;
  }
  if (!is_done) throw ended_error(ending_);
}

Task<> Session::in_turn(Task<> work) { return hold(when_first(std::move(work))); }

Task<> Session::when_first(Task<> work) {
  const Place place(line_, changed_);
  co_await place.until_first();
  co_await std::move(work);
}

Task<> Session::use(Task<> work) { return hold(beside_cells(std::move(work))); }

Task<> Session::beside_cells(Task<> work) {
  co_await wake();
  ++users_beside_;
  const ScopeExit leave([&] {
    --users_beside_;
    changed_.notify();
  });
  const bool is_done = co_await jobs_.guard(std::move(work));
  if (is_done) co_return;
  fail(Fault::RolledBack,
       "the session was rolled back during this call, which undid what it had done; call again");
}

// A step may share the turn of one that waited for it, as they do one machine. It cannot pass that
// turn on, or overlapping steps would hold it for ever.
Task<> Session::take_turn(const Request& request, Turn& turn, bool runs_code) {
  if (const Turn first = turn_.lock()) {
    dispatcher_.charge(owner_);
    turn = std::make_shared<Turn::element_type>(*first);
    co_return;
  }
  const int64_t rest_mb = runs_code ? loan_.ticket->demand().memory_mb - held().memory_mb : 0;
  auto ticket = co_await dispatcher_.take_turn(request, owner_, std::max<int64_t>(rest_mb, 0));
  turn_ = turn = std::make_shared<Turn::element_type>(std::move(ticket));
  ticket_ = *turn;
  watch_.update_priority();
}

Result Session::result_for(const Request& request) const {
  Result result = blank_;
  result.id = request.id;
  result.out = Capture(request.max_stdout());
  result.err = Capture(request.max_stderr());
  return result;
}

Task<> Session::oversee(wire::Job& job, const Request& request, Streams& streams, Latch& stop,
                        Latch& started, Result& result, bool is_restored) const {
  const Duration cpu_before = loan_.sandbox->usage().cpu;
  Latch exited;
  const Oversight oversight{.host_cpu = [this] { return loan_.sandbox->usage().cpu; },
                            .cpu_wait = &loan_.sandbox->cpu_wait,
                            .overtime = kStepOvertime,
                            .started = &started,
                            .exited = &exited,
                            .is_restored = is_restored};
  bool in_time = false;
  co_await either(assign(in_time, attend(job, request, streams, result, oversight)),
                  pass_on_stop(job, stop, exited));
  if (!in_time) overran();
  result.host = loan_.sandbox->usage();
  result.host.cpu -= std::min(result.host.cpu, cpu_before);
  if (!result.ok()) dispatcher_.engine().warn_if_disk_is_full(result);
}

bool Session::interrupt() {
  last_use_ = Clock::now();
  for (Latch* stop : stops_) stop->set();
  return !stops_.empty();
}

Task<wire::Backlog> Session::take_background_output() {
  std::optional<wire::Backlog> backlog;
  co_await use(collect(link(), backlog));
  if (!backlog) fail(Fault::GuestFailure, "the sandbox did not answer; close the session");
  co_return std::move(*backlog);
}

}  // namespace cloche
