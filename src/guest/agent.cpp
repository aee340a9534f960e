#include "guest/agent.h"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/codec.h"
#include "guest/net/connections.h"
#include "guest/platform/platform.h"
#include "guest/preload.h"
#include "guest/program.h"
#include "guest/session/cell.h"
#include "guest/session/command.h"
#include "guest/session/tool_call.h"
#include "guest/transfer.h"

namespace cloche::guest {
namespace {

Fd watch_children() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, SIGPIPE);  // Linux spares PID 1 this signal, but gVisor does not.
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(check(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch for children"));
}

bool is_set_up(const wire::Order& order) {
  return std::visit(
      []<class Kind>(const Kind&) {
        return boost::mp11::mp_contains<wire::SetUpOrders, Kind>::value;
      },
      order);
}

}  // namespace

Agent::Agent()
    : channel_(platform().open_channel()),
      child_signals_(watch_children()),
      cage_(platform().make_cage()) {}

void Agent::serve() {
  try {
    while (true) turn();
  } catch (const std::exception& error) {
    mux_.send_message(encode(wire::Reply(wire::Failed{error.what()})));
    flush();
    throw;
  }
}

void Agent::turn() {
  Poller poller;
  // Jobs read no output while the backlog is large, so they need another turn once it has gone.
  const bool congested = mux_.output().size() >= wire::kWindow;
  // A job that is over waits for nothing, so the poller holds no pointer to it.
  if (!resting_since_) {
    for (const auto& job : jobs_) job->advance(poller);
    std::erase_if(jobs_, [](const auto& job) { return job->is_over(); });
  }
  if (session_) session_->advance(poller);
  if (network_) network_->advance(poller);
  cage_->advance(poller, !jobs_.empty());
  flush();
  if (congested || !mux_.output().empty()) poller.watch(channel_.fd(), POLLOUT, [] {});
  poller.watch(child_signals_.get(), POLLIN, [this] { reap_children(); });
  poller.watch(channel_.fd(), POLLIN, [this] { read_orders(); });
  if (may_have_deaths_) poller.wake_at(Clock::now());
  poller.turn();
  if (may_have_deaths_) reap_children();
}

void Agent::read_orders() {
  mux_.feed(channel_.read());
  while (const auto message = mux_.next_message()) {
    auto order = decode<wire::Order>(message->payload);
    if (!greeted_ && !std::holds_alternative<wire::Hello>(order)) {
      fail(Fault::GuestFailure, "an order came before Hello");
    }
    if (!is_set_up(order)) platform().lock_down();
    std::visit([this](auto& specific) { obey(std::move(specific)); }, order);
  }
}

void Agent::flush() {
  while (!mux_.output().empty()) {
    const ssize_t size = write(channel_.fd(), mux_.output().data(), mux_.output().size());
    if (size <= 0) return;
    mux_.wrote(size);
  }
}

// A fork bomb makes orphans as fast as they are reaped, so this stops after a few, and the jobs get
// to check their deadlines.
void Agent::reap_children() {
  constexpr int kMostInATurn = 4;
  read_some(child_signals_.get());
  for (int count = 0; count < kMostInATurn; ++count) {
    const auto death = cage_->next_death();
    may_have_deaths_ = death.has_value();
    if (!death) return;
    const bool has_stopped = WIFSTOPPED(death->status);
    if (prepared_ && prepared_->process.pid == death->pid && !has_stopped) prepared_.reset();
    if (session_ && !has_stopped) session_->ended(*death);
    for (const auto& job : jobs_) {
      if (job->awaits(death->pid)) has_stopped ? job->stopped(*death) : job->ended(*death);
    }
  }
}

void Agent::acknowledge() { mux_.send_message(encode(wire::Reply(wire::Done{}))); }

Session& Agent::session() {
  if (!session_) fail(Fault::GuestFailure, "this is not a session");
  return *session_;
}

Job* Agent::find_job(wire::JobId id) const {
  const auto found = std::ranges::find(jobs_, id, &Job::id);
  return found == jobs_.end() ? nullptr : found->get();
}

void Agent::obey(const wire::Hello& order) {
  if (order.version != wire::kVersion) fail(Fault::GuestFailure, "the protocol versions differ");
  platform().resume(order);
  if (session_ && order.is_copy) session_->expect_twins();
  if (const auto since = std::exchange(resting_since_, std::nullopt)) {
    for (const auto& job : jobs_) job->postpone(Clock::now() - *since);
    if (network_) network_->resume();
    if (session_) cage_->set_frozen(false);
  }
  greeted_ = true;
  mux_.resume(encode(wire::Reply(wire::Done{})));
}

void Agent::obey(const wire::Limits& order) {
  cage_->set_limits(order);
  acknowledge();
}

void Agent::obey(const wire::Prepare& order) {
  for (const auto& name : std::exchange(own_files_, {})) fs::remove(fs::path(wire::kHome) / name);
  for (; !cage_->all().is_empty(); std::this_thread::sleep_for(1ms)) cage_->kill_all();
  for (may_have_deaths_ = true; may_have_deaths_;) reap_children();
  prepared_ = prepare_interpreter(order, *cage_);
  acknowledge();
}

void Agent::obey(const wire::Rest& order) {
  if (order.settles) platform().await_idle_kernel();
  if (session_) cage_->set_frozen(true);
  if (network_) network_->prepare_to_save();
  resting_since_ = Clock::now();
  greeted_ = false;
  acknowledge();
  mux_.hold();
}

void Agent::obey(const wire::Attach& order) {
  platform().attach_layer(order.registry);
  acknowledge();
}

void Agent::obey(const wire::Connect& order) {
  network_.emplace(order);
  acknowledge();
}

void Agent::obey(const wire::Preload& order) {
  const wire::Preloaded answer{prepared_ ? preload(*prepared_, order, *cage_)
                                         : "there is no Python"};
  mux_.send_message(encode(wire::Reply(answer)));
}

void Agent::obey(wire::Run order) {
  if (network_) network_->add_variables(order.env);
  auto interpreter = release_interpreter(std::exchange(prepared_, std::nullopt), order, *cage_);
  own_files_ = interpreter.survey.ignored();
  jobs_.push_back(std::make_unique<Program>(mux_, order, std::move(interpreter), *cage_));
}

void Agent::obey(const wire::Unpack& order) {
  if (prepared_) prepared_->home_has_changed = true;
  jobs_.push_back(start_transfer(mux_, order));
}

void Agent::obey(const wire::Pack& order) {
  jobs_.push_back(start_transfer(mux_, order, own_files_));
}

void Agent::obey(const wire::List& order) { jobs_.push_back(start_transfer(mux_, order)); }

void Agent::obey(wire::Open order) {
  if (network_) network_->add_variables(order.env);
  cage_->kill_singly();
  session_.emplace(order, std::exchange(prepared_, std::nullopt), *cage_);
  acknowledge();
}

void Agent::obey(const wire::Cell& order) {
  jobs_.push_back(std::make_unique<Cell>(mux_, order, session()));
}

void Agent::obey(const wire::Spawn& order) {
  jobs_.push_back(std::make_unique<Command>(mux_, order, session()));
}

void Agent::obey(const wire::Accept& order) {
  jobs_.push_back(std::make_unique<ToolCall>(mux_, order, session().tool_socket()));
}

void Agent::obey(const wire::Collect& order) {
  jobs_.push_back(session().background().collect(mux_, order));
}

void Agent::obey(const wire::Install& order) {
  session().expect_packages();
  jobs_.push_back(platform().start_installation(mux_, order));
}

void Agent::obey(const wire::Catch& order) {
  if (!network_) fail(Fault::GuestFailure, "the network is off");
  jobs_.push_back(std::make_unique<Outbound>(mux_, order, *network_));
}

void Agent::obey(const wire::Verdict& order) {
  if (Job* job = find_job(order.job)) job->judge(order.is_granted);
}

void Agent::obey(const wire::Dial& order) { jobs_.push_back(start_inbound(mux_, order)); }

void Agent::obey(const wire::Stop& order) {
  if (Job* job = find_job(order.job)) job->stop(order.signal);
  if (session_ && order.signal == SIGKILL) session_->kill_group(order.job);
}

void Agent::obey(const wire::LimitCpu& order) {
  if (Job* job = find_job(order.job)) job->limit_cpu(order.limit_us);
}

void Agent::obey(const wire::Postpone& order) {
  if (Job* job = find_job(order.job)) job->postpone(std::chrono::microseconds(order.by_us));
}

void Agent::obey(const wire::FindProcesses& order) {
  const wire::Exited answer{.code = static_cast<uint8_t>(session().has_other_processes())};
  jobs_.push_back(std::make_unique<Answer>(mux_, order.job, answer));
}

void Agent::obey(const wire::Reset& order) { session().reset(order.language); }

}  // namespace cloche::guest
