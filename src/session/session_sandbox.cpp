#include "session/session_sandbox.h"

#include "base/scope_exit.h"
#include "sandbox/offline_installs.h"
#include "session/checkpoint.h"

namespace cloche {
namespace {

constexpr Duration kStepOvertime = wire::kCellGraceSeconds * 1s;
constexpr Duration kStopTime = kStepOvertime + wire::kStartAllowanceSeconds * 1s;

[[noreturn]] void fail_to_stop() {
  fail(Fault::GuestFailure, "the sandbox did not stop when it was told to, so it was destroyed");
}

// Once the code has ended, its output may take as long as its reader does.
Task<> pass_on_stop(wire::Job& job, Latch& stop, Latch& exited) {
  co_await stop.wait();
  job.stop();
  const bool has_stopped = co_await race(exited.wait(), job.elapse(kStopTime));
  if (!has_stopped) fail_to_stop();
  co_await forever();
}

}  // namespace

SessionSandbox::SessionSandbox(Dispatcher& dispatcher, const Tenant& owner, const SessionSpec& spec,
                               Dispatcher::Lease lease, Result base_result,
                               std::function<void(Workload&)> add_commands)
    : dispatcher_(dispatcher),
      owner_(owner),
      spec_(spec),
      lease_(std::move(lease)),
      base_result_(std::move(base_result)),
      add_commands_(std::move(add_commands)) {
  buffers_->keep(0);
  notices_ = std::exchange(base_result_.warnings, {});
  lease_.gateway->exposed().set_before_dial([this] {
    update_priority();
    return wake();
  });
}

Task<> SessionSandbox::live(std::function<Task<>()> services) {
  try {
    auto serving = jobs_.restart_after_cancel([&] { return serve(services); });
    co_await lease_.sandbox->drive_link(either(note_stop(), std::move(serving)),
                                        Fault::GuestFailure);
  } catch (const std::exception& failure) {
    state_.end(as_error(failure).what());
  }
  co_await state_.release();
  lease_.gateway.reset();
  co_await lease_.sandbox->end();
  lease_.ticket.reset();
  buffers_.reset();
}

// A transition cannot be cancelled, so `stopped_` tells it that the link will no longer answer.
Task<> SessionSandbox::note_stop() {
  const ScopeExit leave([this] { stopped_.set(); });
  co_await state_.until_ended();
}

// A guest from a checkpoint knows the network as it was then.
Task<> SessionSandbox::serve(const std::function<Task<>()>& services) {
  const std::function<Task<>()> serve_network = [this] { return gateway().serve(link()); };
  send_network_settings();
  co_await either(services(), connections_.restart_after_cancel(serve_network));
}

net::Gateway& SessionSandbox::gateway() const {
  if (!lease_.gateway) throw ended_error(state_.cause_of_end());
  return *lease_.gateway;
}

void SessionSandbox::send_network_settings() const {
  if (const auto& message = gateway().opening()) link().send(*message);
}

std::vector<net::PortMapping> SessionSandbox::note_ports() {
  return base_result_.exposed_ports = gateway().ports();
}

Workload SessionSandbox::workload() const {
  const size_t connections = lease_.gateway ? lease_.gateway->connections() : 0;
  Workload workload{.sandbox = lease_.sandbox.get(),
                    .turn = turns_.ticket(),
                    .session = lease_.ticket.get(),
                    .buffers = buffers_.get(),
                    .buffered_bytes = connections * 2 * wire::kWindow,
                    .runs_code = !stops_.empty() && !state_.is_saving(),
                    .has_caller = is_in_use() || connections > 0,
                    .is_saving = state_.is_saving()};
  add_commands_(workload);
  return workload;
}

Task<> SessionSandbox::hold(Task<> work) {
  ++users_;
  update_priority();
  const ScopeExit leave([&] {
    --users_;
    last_use_ = Clock::now();
    update_priority();
  });
  bool is_done = false;
  try {
    if (!state_.has_ended()) is_done = co_await race(std::move(work), state_.until_ended());
  } catch (const Error& error) {
    if (error.fault() == Fault::GuestFailure) state_.end(error.what());
    throw;
  }
  if (!is_done) throw ended_error(state_.cause_of_end());
}

Task<> SessionSandbox::use(Task<> work) { return hold(beside_cells(std::move(work))); }

Task<> SessionSandbox::beside_cells(Task<> work) {
  co_await wake();
  ++users_beside_cells_;
  const ScopeExit leave([&] {
    --users_beside_cells_;
    user_left_.notify();
  });
  const bool is_done = co_await jobs_.run(std::move(work));
  if (is_done) co_return;
  fail(Fault::RolledBack,
       "the session was rolled back during this call, which undid what it had done; call again");
}

Task<> SessionSandbox::until_unused_beside_cells() {
  return user_left_.until([this] { return !is_in_use_beside_cells(); });
}

Task<SessionSandbox::Turn> SessionSandbox::take_turn(const ExecSpec& exec, bool runs_code) {
  const int64_t more_mb = runs_code ? lease_.ticket->demand().memory_mb - held().memory_mb : 0;
  Turn turn = co_await turns_.take(exec, std::max<int64_t>(more_mb, 0));
  update_priority();
  co_return turn;
}

Task<> SessionSandbox::supervise(wire::Job& job, const ExecSpec& exec, Streams& streams,
                                 Latch& stop, Latch& started, Result& result,
                                 bool is_restored) const {
  Sandbox& sandbox = *lease_.sandbox;
  const Duration cpu_before = sandbox.cpu_time();
  Latch exited;
  const Supervision supervision{.memory_mb = spec_.sandbox.memory_mb,
                                .host_cpu = [&] { return sandbox.cpu_time() - cpu_before; },
                                .cpu_wait = &sandbox.cpu_wait,
                                .overtime = kStepOvertime,
                                .started = &started,
                                .exited = &exited,
                                .is_restored = is_restored};
  bool in_time = false;
  co_await either(assign(in_time, cloche::supervise(job, exec, streams, result, supervision)),
                  pass_on_stop(job, stop, exited));
  if (!in_time) fail_to_stop();
  sandbox.record_usage(cpu_before, result);
  if (!result.ok()) engine().warn_if_disk_is_full(result);
}

Result SessionSandbox::result_for(const ExecSpec& exec) const {
  Result result = base_result_;
  result.id = exec.id;
  result.out = Capture(exec.max_stdout());
  result.err = Capture(exec.max_stderr());
  return result;
}

void SessionSandbox::note_denials(Result& result) const {
  if (lease_.gateway) cloche::note_denials(*lease_.gateway, result);
  warn_of_offline_install(spec_.sandbox.network, result);
}

void SessionSandbox::add_notice(Warning notice) {
  if (std::ranges::count(notices_, notice.code, &Warning::code) == 0)
    notices_.push_back(std::move(notice));
}

void SessionSandbox::move_notices_to(Result& result) {
  std::ranges::move(std::exchange(notices_, {}), std::back_inserter(result.warnings));
}

bool SessionSandbox::interrupt() {
  last_use_ = Clock::now();
  for (Latch* stop : stops_) stop->set();
  return !stops_.empty();
}

bool SessionSandbox::pauses_when_idle() const {
  return spec_.pauses_when_idle.value_or(spec_.is_detached) &&
         hardware().backend->capabilities().snapshots;
}

bool SessionSandbox::is_reachable() const {
  return lease_.gateway && (lease_.gateway->connections() > 0 || !lease_.gateway->ports().empty());
}

SessionSandbox::Usage SessionSandbox::usage() const {
  const Sandbox& sandbox = *lease_.sandbox;
  const backend::Machine* machine = sandbox.machine();
  if (machine == nullptr) return {state_.has_ended() ? Duration() : sandbox.cpu_time()};
  return {sandbox.cpu_time(), machine->memory_kb() * kKiB, machine->disk_bytes()};
}

bool SessionSandbox::is_growing() const {
  return state_.phase() == SessionState::Phase::Running && turns_.ticket() == nullptr &&
         watch_.is_growing();
}

Task<> SessionSandbox::run_to_completion(Task<> step) {
  const auto attempt = [&]() -> Task<> {
    try {
      const bool is_done = co_await race(std::move(step), stopped_.wait());
      if (is_done) co_return;
    } catch (const Error& error) {
      if (error.fault() == Fault::GuestFailure) state_.end(error.what());
      throw;
    }
    throw ended_error(state_.has_ended() ? state_.cause_of_end() : "its sandbox stopped");
  };
  co_await shielded(attempt());
}

Task<SharedCheckpoint> SessionSandbox::quiesce_and_save(const OnSave& on_save, bool will_pause) {
  Sandbox& sandbox = *lease_.sandbox;
  const auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->id = new_id();
  co_await sandbox.quiesce();
  // A paused session will not need the rest of the disk that was promised to it.
  const auto written_mb = static_cast<int64_t>(sandbox.machine()->disk_bytes() / kMiB);
  const int64_t own_mb = will_pause ? std::max<int64_t>(held().disk_mb - written_mb, 0) : 0;
  std::exception_ptr failure;
  try {
    checkpoint->machine = co_await dispatcher_.checkpoint_store().save(
        sandbox, owner_, own_mb, machine_name(checkpoint->id));
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (failure) {
    co_await sandbox.resume(false);
    std::rethrow_exception(failure);
  }
  checkpoint->link = link().state();
  on_save(*checkpoint);
  co_return checkpoint;
}

Task<SharedCheckpoint> SessionSandbox::save(OnSave on_save) {
  co_await dispatcher_.make_room_on_disk(owner_, CheckpointStore::room_needed_mb(*lease_.sandbox));
  const SessionState::Transition transition(state_);
  co_await transition.begin();
  SharedCheckpoint checkpoint;
  const auto save_and_resume = [&]() -> Task<> {
    checkpoint = co_await quiesce_and_save(on_save, false);
    co_await lease_.sandbox->resume(false);
  };
  co_await run_to_completion(save_and_resume());
  co_return checkpoint;
}

Task<> SessionSandbox::pause(SessionState::Transition& transition, OnSave on_save,
                             Task<> afterwards) {
  const auto save_and_end = [&]() -> Task<> {
    SharedCheckpoint checkpoint = co_await quiesce_and_save(on_save, true);
    transition.pause_at(std::move(checkpoint));
    const auto machine = lease_.sandbox->exchange(nullptr, nullptr);
    co_await machine->end();
    const ScopeExit leave([this] { lease_.ticket.reset(); });
    // A client that kept its connection would wait for ever. A new connection wakes the session.
    co_await connections_.cancel_then([] {});
    co_await std::move(afterwards);
  };
  co_await run_to_completion(save_and_end());
}

Task<> SessionSandbox::wake() {
  if (!is_paused() && !state_.is_saving()) co_return;
  SessionState::Transition transition(state_);
  co_await transition.begin();
  if (!is_paused()) co_return;
  auto ticket = co_await dispatcher_.reserve(spec_, owner_);
  std::optional<Replacement> next;
  if (storage_ != nullptr) next = co_await storage_->replace_lost_memory();
  if (!next) {
    const auto saved = state_.paused_at()->machine;
    auto machine = co_await saved->restore();
    next = Replacement{std::move(machine), saved};
  }
  co_await switch_to(transition, std::move(*next), std::move(ticket));
}

// This takes no CPU turn, because the commands that the rollback will end may hold all the CPUs.
Task<> SessionSandbox::roll_back(SharedCheckpoint checkpoint, std::function<void()> on_switch) {
  SessionState::Transition transition(state_);
  co_await transition.begin();
  const SavedMachine& saved = *checkpoint->machine;
  std::unique_ptr<Admission::Ticket> ticket;
  if (is_paused()) ticket = co_await dispatcher_.reserve(spec_, owner_);
  // For a moment there are two machines. A VM only maps its checkpoint, where gVisor loads it.
  const auto second_mb =
      std::min(static_cast<int64_t>(saved.bytes / kMiB), spec_.sandbox.memory_mb);
  std::unique_ptr<Admission::Ticket> second;
  if (!ticket && saved.hardware->size.is_exact)
    second = co_await dispatcher_.reserve_memory(owner_, second_mb);
  auto machine = co_await saved.restore();
  Replacement next{std::move(machine), checkpoint->machine, std::move(on_switch)};
  co_await switch_to(transition, std::move(next), std::move(ticket));
}

// Until the new machine runs, a failure leaves the session as it was.
Task<> SessionSandbox::switch_to(SessionState::Transition& transition, Replacement next,
                                 std::unique_ptr<Admission::Ticket> ticket) {
  const ScopeExit leave([&] {
    if (!ticket || is_paused()) return;
    lease_.ticket = std::move(ticket);
    lease_.release_cpus();
  });

  const bool is_rollback = next.on_switch != nullptr;
  std::shared_ptr<backend::Machine> old;
  const std::function<void()> swap_machines = [&] {
    old = lease_.sandbox->exchange(std::move(next.machine), next.origin);
    transition.resume();
    last_use_ = Clock::now();
    if (is_rollback) next.on_switch();
  };
  const auto switch_over = [&]() -> Task<> {
    if (is_paused() && storage_ != nullptr) co_await storage_->note_resume();
    if (is_rollback) {
      co_await jobs_.cancel_then(swap_machines);
    } else {
      swap_machines();
    }
    auto resuming = lease_.sandbox->resume(is_rollback);
    if (old) resuming = both(std::move(resuming), old->end());
    co_await std::move(resuming);
  };
  co_await run_to_completion(switch_over());
}

}  // namespace cloche
