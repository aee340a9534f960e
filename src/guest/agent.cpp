#include "guest/agent.h"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/codec.h"
#include "guest/exec/login.h"
#include "guest/exec/preload.h"
#include "guest/exec/program.h"
#include "guest/files/scratch.h"
#include "guest/files/transfer.h"
#include "guest/net/connections.h"
#include "guest/net/socket_table.h"
#include "guest/platform/platform.h"
#include "guest/session/cell.h"
#include "guest/session/command.h"
#include "guest/session/tool_call.h"

namespace cloche::guest {
namespace {

Fd watch_children() {
  sigset_t signals;
  sigfillset(&signals);  // Linux sends PID 1 no signal that it does not handle, but gVisor does.
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  return Fd(check(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch for children"));
}

bool is_setup_message(const wire::HostMessage& message) {
  return std::visit(
      []<class Kind>(const Kind&) {
        return boost::mp11::mp_contains<wire::SetUpMessages, Kind>::value;
      },
      message);
}

}  // namespace

Agent::Agent()
    : channel_(platform().open_channel()),
      child_signals_(watch_children()),
      controller_(platform().make_resource_controller()) {}

void Agent::serve() {
  try {
    while (true) run_once();
  } catch (const std::exception& error) {
    mux_.send_message(encode(wire::GuestMessage(wire::Failed{error.what()})));
    flush();
    throw;
  }
}

void Agent::run_once() {
  Poller poller;
  // Jobs read no output while the backlog is large, so the loop must run again once it has drained.
  const bool congested = mux_.output().size() >= wire::kWindow;
  // A finished job watches nothing, so the poller holds no pointer to it.
  if (!quiesced_since_) {
    for (const auto& job : jobs_) job->advance(poller);
    std::erase_if(jobs_, [](const auto& job) { return job->is_over(); });
  }
  if (session_) session_->advance(poller);
  if (network_) network_->advance(poller);
  if (sudo_) sudo_->advance(poller);
  controller_->advance(poller, !jobs_.empty());
  flush();
  if (congested || !mux_.output().empty()) poller.watch(channel_.fd(), POLLOUT, [] {});
  poller.watch(child_signals_.get(), POLLIN, [this] { reap_children(); });
  poller.watch(channel_.fd(), POLLIN, [this] { read_messages(); });
  if (may_have_zombies_) poller.wake_at(Clock::now());
  poller.run_once();
  if (may_have_zombies_) reap_children();
}

void Agent::read_messages() {
  mux_.feed(channel_.read());
  while (const auto frame = mux_.next_message()) {
    auto message = decode<wire::HostMessage>(frame->payload);
    if (!has_handshake_ && !std::holds_alternative<wire::Hello>(message) &&
        !std::holds_alternative<wire::FindConnecting>(message)) {
      fail(Fault::GuestFailure, "a message came before Hello");
    }
    if (!is_setup_message(message)) platform().lock_down();
    std::visit([this](auto& specific) { handle(std::move(specific)); }, message);
  }
}

void Agent::flush() {
  while (!mux_.output().empty()) {
    const ssize_t size = write(channel_.fd(), mux_.output().data(), mux_.output().size());
    if (size <= 0) return;
    mux_.wrote(size);
  }
}

// A fork bomb makes orphans as fast as they are reaped. Reaping only a few at a time lets the jobs
// check their deadlines.
void Agent::reap_children() {
  constexpr int kMostPerIteration = 4;
  read_some(child_signals_.get());
  for (int count = 0; count < kMostPerIteration; ++count) {
    const auto result = controller_->reap_next();
    may_have_zombies_ = result.has_value();
    if (!result) return;
    const bool has_stopped = WIFSTOPPED(result->status);
    if (prepared_ && prepared_->process.pid == result->pid && !has_stopped) prepared_.reset();
    if (cases_) cases_->note_change(result->pid);
    if (session_ && !has_stopped) session_->ended(*result);
    for (const auto& job : jobs_) {
      if (job->awaits(result->pid)) has_stopped ? job->stopped(*result) : job->ended(*result);
    }
  }
}

void Agent::kill_code() {
  for (; !controller_->all().is_empty(); std::this_thread::sleep_for(1ms)) controller_->kill_all();
  for (may_have_zombies_ = true; may_have_zombies_;) reap_children();
}

void Agent::acknowledge() { mux_.send_message(encode(wire::GuestMessage(wire::Done{}))); }

Session& Agent::session() {
  if (!session_) fail(Fault::GuestFailure, "this is not a session");
  return *session_;
}

std::vector<std::string> Agent::network_variables() {
  return network_ ? network_->client_settings().variables() : std::vector<std::string>();
}

Job* Agent::find_job(wire::JobId id) const {
  const auto found = std::ranges::find(jobs_, id, &Job::id);
  return found == jobs_.end() ? nullptr : found->get();
}

void Agent::handle(const wire::Hello& message) {
  if (message.version != wire::kVersion) fail(Fault::GuestFailure, "the protocol versions differ");
  platform().resume(message);
  if (session_ && message.is_copy) session_->expect_clones();
  if (const auto since = std::exchange(quiesced_since_, std::nullopt)) {
    for (const auto& job : jobs_) job->postpone(Clock::now() - *since);
    if (network_) network_->resume();
    if (session_) controller_->set_frozen(false);
  }
  has_handshake_ = true;
  mux_.resume(encode(wire::GuestMessage(wire::Done{})));
}

void Agent::handle(const wire::Mount& message) {
  if (message.root) {
    platform().mount_writable_system();
    sudo_.emplace(*controller_);
    log_in_with_root();
  } else {
    mount_scratch_folders();
  }
  acknowledge();
}

void Agent::handle(const wire::Enter& message) {
  const Login before = login();
  wire::Entered reply;
  try {
    log_in(message);
  } catch (const Error& error) {
    if (error.fault() != Fault::InvalidRequest) throw;
    reply.refusal = error.what();
  }
  if (login() != before) discard(prepared_);
  reply.folders = {login().cwd, login().account.home};
  mux_.send_message(encode(wire::GuestMessage(reply)));
}

void Agent::handle(const wire::Limits& message) {
  controller_->set_limits(message);
  acknowledge();
}

void Agent::handle(const wire::Prepare& message) {
  for (const auto& path : std::exchange(source_files_, {})) fs::remove(path);
  kill_code();
  prepared_ = prepare_interpreter(message, *controller_);
  acknowledge();
}

void Agent::handle(const wire::Quiesce& message) {
  if (message.awaits_idle_kernel) platform().await_idle_kernel();
  if (session_) controller_->set_frozen(true);
  if (network_) network_->prepare_to_save();
  quiesced_since_ = Clock::now();
  has_handshake_ = false;
  acknowledge();
  mux_.hold();
}

void Agent::handle(const wire::FindConnecting& /*message*/) {
  const wire::Connecting reply{(network_ && network_->take_handshakes()) || is_any_connecting()};
  mux_.send_despite_hold(encode(wire::GuestMessage(reply)));
}

void Agent::handle(const wire::Attach& message) {
  platform().attach_layer(message.registry);
  acknowledge();
}

void Agent::handle(const wire::Connect& message) {
  if (!network_) network_.emplace();
  network_->client_settings().apply(message);
  if (session_) session_->set_network_variables(network_variables());
}

void Agent::handle(const wire::Preload& message) {
  const wire::Preloaded reply{prepared_ ? preload(*prepared_, message, *controller_)
                                        : "there is no Python"};
  mux_.send_message(encode(wire::GuestMessage(reply)));
}

void Agent::handle(wire::Run message) {
  const auto variables = network_variables();
  message.env.insert(message.env.begin(), variables.begin(), variables.end());
  auto prepared = std::exchange(prepared_, std::nullopt);
  if (message.mode.is_case && !cases_) cases_.emplace(*controller_, [this] { kill_code(); });
  auto interpreter = cases_ ? cases_->start(message, std::move(prepared))
                            : release_interpreter(std::move(prepared), message, *controller_);
  source_files_ = interpreter.scanner.ignored();
  jobs_.push_back(std::make_unique<Program>(mux_, message, std::move(interpreter), *controller_));
}

void Agent::handle(const wire::Unpack& message) {
  if (prepared_) prepared_->home_has_changed = true;
  jobs_.push_back(start_transfer(mux_, message));
}

void Agent::handle(const wire::Pack& message) {
  jobs_.push_back(start_transfer(mux_, message, source_files_));
}

void Agent::handle(const wire::PackSystem& message) {
  jobs_.push_back(start_transfer(mux_, message));
}

void Agent::handle(const wire::SaveFiles& message) {
  kill_code();
  jobs_.push_back(start_transfer(mux_, message));
}

void Agent::handle(const wire::RestoreFiles& message) {
  jobs_.push_back(start_transfer(mux_, message));
}

void Agent::handle(const wire::List& message) { jobs_.push_back(start_transfer(mux_, message)); }

void Agent::handle(const wire::ActOnPath& message) {
  jobs_.push_back(start_transfer(mux_, message));
}

void Agent::handle(const wire::Open& message) {
  controller_->kill_only_largest_on_oom();
  session_.emplace(message, network_variables(), std::exchange(prepared_, std::nullopt),
                   *controller_);
  acknowledge();
}

void Agent::handle(const wire::Cell& message) {
  jobs_.push_back(std::make_unique<Cell>(mux_, message, session()));
}

void Agent::handle(const wire::Spawn& message) {
  jobs_.push_back(std::make_unique<Command>(mux_, message, session()));
}

void Agent::handle(const wire::Resize& message) {
  if (Job* job = find_job(message.job)) job->resize(message.size);
}

void Agent::handle(const wire::Accept& message) {
  jobs_.push_back(std::make_unique<ToolCall>(mux_, message, session().tool_socket()));
}

void Agent::handle(const wire::Collect& message) {
  jobs_.push_back(session().background().collect(mux_, message));
}

void Agent::handle(const wire::Install& message) {
  session().expect_packages();
  jobs_.push_back(platform().start_installation(mux_, message));
}

void Agent::handle(const wire::AwaitEgress& message) {
  if (!network_) fail(Fault::GuestFailure, "the network is off");
  jobs_.push_back(std::make_unique<Outbound>(mux_, message, *network_));
}

void Agent::handle(const wire::EgressDecision& message) {
  if (Job* job = find_job(message.job)) job->decide(message.is_granted);
}

void Agent::handle(const wire::Dial& message) { jobs_.push_back(start_inbound(mux_, message)); }

void Agent::handle(const wire::Stop& message) {
  if (Job* job = find_job(message.job)) job->stop(message.signal);
  if (session_ && message.signal == SIGKILL) session_->kill_group(message.job);
}

void Agent::handle(const wire::LimitCpu& message) {
  if (Job* job = find_job(message.job)) job->limit_cpu(message.limit_us);
}

void Agent::handle(const wire::Postpone& message) {
  if (Job* job = find_job(message.job)) job->postpone(std::chrono::microseconds(message.by_us));
}

void Agent::handle(const wire::FindProcesses& message) {
  const wire::Exited reply{.code = static_cast<uint8_t>(session().has_other_processes())};
  jobs_.push_back(std::make_unique<ReplyJob>(mux_, message.job, reply));
}

void Agent::handle(const wire::Reset& message) { session().reset(message); }

}  // namespace cloche::guest
