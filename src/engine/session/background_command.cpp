#include "engine/session/background_command.h"

#include <csignal>

#include "base/scope_exit.h"
#include "engine/execution.h"

namespace cloche {
namespace {

constexpr size_t kMostUnread = kMiB;
constexpr Duration kPatienceWithReader = 5s;

BackgroundCommand::Output no_output() { return {Capture(kMostUnread), Capture(kMostUnread)}; }

}  // namespace

wire::Spawn order_for(const CommandRequest& command) {
  return with_limits(wire::Spawn{.argv = command.request.args, .cwd = command.cwd},
                     command.request);
}

BackgroundCommand::BackgroundCommand(wire::Link& link, CommandRequest command)
    : command_(std::make_shared<CommandRequest>(std::move(command))),
      job_(std::make_unique<wire::Job>(link, order_for(*command_))),
      unread_(no_output()),
      last_read_(Clock::now()) {}

BackgroundCommand::BackgroundCommand(wire::Link& link, const Saved& saved)
    : command_(saved.command),
      job_(std::make_unique<wire::Job>(link, saved.job)),
      is_restored_(true),
      unread_(no_output()),
      last_read_(Clock::now()) {}

std::optional<BackgroundCommand::Saved> BackgroundCommand::save() const {
  if (!job_ || job_->has_exited()) return std::nullopt;
  return Saved{command_, job_->id()};
}

void BackgroundCommand::replace(BackgroundCommand& predecessor) {
  predecessor.is_replaced_ = true;
  unread_ = std::exchange(predecessor.unread_, no_output());
  inherited_ = predecessor.inherited_;
  if (!inherited_ && predecessor.result_)
    inherited_ = Output{predecessor.result_->out, predecessor.result_->err};
}

void BackgroundCommand::hand_on_output(Result& result) {
  if (auto output = std::exchange(inherited_, std::nullopt)) {
    result.out = std::move(output->out);
    result.err = std::move(output->err);
  }
}

// A call may have found this one just before a rollback.
void BackgroundCommand::check_is_current() const {
  if (is_replaced_)
    fail(Fault::RolledBack, "the session was rolled back during this call; call again");
}

Task<> BackgroundCommand::until_ended() {
  check_is_current();
  co_await changed_.until([this] { return result_.has_value(); });
}

void BackgroundCommand::finish(Result result) {
  result_ = std::move(result);
  job_->finish_input();
  changed_.notify();
}

uint64_t BackgroundCommand::bytes_held() const {
  const Request& request = command_->request;
  const uint64_t in_result =
      std::min<uint64_t>(bytes_written_, request.max_stdout() + request.max_stderr());
  return in_result + std::min<uint64_t>(unread_.out.total() + unread_.err.total(), 2 * kMostUnread);
}

// Input that came with the request is all that there is.
Task<std::string> BackgroundCommand::read_input() {
  if (!command_->has_input) co_await forever();
  co_return std::exchange(has_fed_, true) ? "" : command_->input.substr(job_->written());
}

Task<> BackgroundCommand::write_output(wire::Stdio stdio, std::string_view bytes) {
  const Capture& waiting = stdio == wire::Stdio::Out ? unread_.out : unread_.err;
  const auto fits = [&] { return waiting.total() + bytes.size() <= kMostUnread; };
  while (!fits() && Clock::now() < last_read_ + kPatienceWithReader) {
    co_await within(last_read_ + kPatienceWithReader - Clock::now(), changed_.until(fits));
  }
  (stdio == wire::Stdio::Out ? unread_.out : unread_.err).append(bytes);
  bytes_written_ += bytes.size();
  changed_.notify();
}

Task<BackgroundCommand::Output> BackgroundCommand::read(Duration patience) {
  check_is_current();
  const auto has_news = [this] { return result_ || unread_.out.total() + unread_.err.total() > 0; };
  co_await within(patience, changed_.until(has_news));
  Output output = std::exchange(unread_, no_output());
  output.has_ended = result_.has_value();
  last_read_ = Clock::now();
  changed_.notify();
  co_return output;
}

Task<> BackgroundCommand::write(std::string_view bytes, bool then_close) {
  check_is_current();
  bool is_taken = job_ && !command_->has_input;
  if (is_taken) {
    co_await changed_.until([this] { return !is_writing_; });
    is_writing_ = true;
    const ScopeExit leave([&] {
      is_writing_ = false;
      changed_.notify();
    });
    is_taken = co_await job_->write(bytes);
    if (then_close) job_->finish_input();
  }
  if (is_taken || bytes.empty()) co_return;
  throw Error(Fault::FileError, "the command's stdin is closed; start it again, without `stdin`", 0,
              EPIPE);
}

void BackgroundCommand::kill(uint8_t signal) {
  check_is_current();
  if (job_ && (!result_ || signal == SIGKILL)) job_->stop(signal);
}

}  // namespace cloche
