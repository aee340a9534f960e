#include "session/background_command.h"

#include <csignal>

#include "base/scope_exit.h"
#include "sandbox/execution.h"

namespace cloche {
namespace {

constexpr size_t kMostUnread = kMiB;
constexpr Duration kReaderTimeout = 5s;
constexpr std::string_view kControlD = "\x04";  // A terminal's input cannot be closed.

BackgroundCommand::Output no_output() { return {Capture(kMostUnread), Capture(kMostUnread)}; }

}  // namespace

wire::Spawn message_for(const CommandSpec& command) {
  return with_limits(wire::Spawn{.argv = command.exec.args,
                                 .cwd = command.cwd,
                                 .terminal = command.terminal,
                                 .user = command.user,
                                 .watch = command.watch},
                     command.exec);
}

BackgroundCommand::BackgroundCommand(wire::Link& link, CommandSpec command)
    : command_(std::make_shared<CommandSpec>(std::move(command))),
      job_(std::make_unique<wire::Job>(link, message_for(*command_))),
      unread_(no_output()),
      last_read_(Clock::now()) {}

BackgroundCommand::BackgroundCommand(wire::Link& link, const Saved& saved)
    : command_(saved.command),
      job_(std::make_unique<wire::Job>(link, saved.job)),
      is_restored_(true),
      pid_(saved.pid),
      unread_(no_output()),
      last_read_(Clock::now()) {}

BackgroundCommand::BackgroundCommand(Transcript transcript)
    : command_(std::move(transcript.command)),
      bytes_written_(transcript.bytes_written),
      unread_(std::move(transcript.unread)),
      log_(std::move(transcript.log)),
      result_(std::move(transcript.result)),
      has_ended_(true) {}

BackgroundCommand::Transcript BackgroundCommand::transcript() const {
  Transcript copy{command_, unread_, log_, result_, bytes_written_};
  copy.unread.out.append(undelivered_[0]);
  copy.unread.err.append(undelivered_[1]);
  copy.log.append(wire::Stdio::Out, undelivered_[0]);
  copy.log.append(wire::Stdio::Err, undelivered_[1]);
  return copy;
}

std::optional<BackgroundCommand::Saved> BackgroundCommand::save() const {
  if (!job_ || job_->has_exited()) return std::nullopt;
  return Saved{command_, job_->id(), pid_};
}

void BackgroundCommand::replace(BackgroundCommand& predecessor) {
  predecessor.is_replaced_ = true;
  unread_ = std::exchange(predecessor.unread_, no_output());
  log_ = std::exchange(predecessor.log_, {});
  result_ = predecessor.result_;
  has_inherited_ = true;
}

Result& BackgroundCommand::begin(Result empty) {
  if (has_inherited_) {
    empty.out = std::move(result_.out);
    empty.err = std::move(result_.err);
  }
  result_ = std::move(empty);
  result_.cancel();  // The result if the session ends or rolls back before the command ends.
  return result_;
}

// A call may have looked this command up just before a rollback replaced it.
void BackgroundCommand::check_is_current() const {
  if (is_replaced_)
    fail(Fault::RolledBack, "the session was rolled back during this call; call again");
}

Task<> BackgroundCommand::until_ended() {
  check_is_current();
  co_await changed_.until([this] { return has_ended_; });
}

Task<> BackgroundCommand::until_started() {
  return changed_.until([this] { return pid_ != 0 || has_ended_; });
}

void BackgroundCommand::report_pid(uint32_t pid) {
  pid_ = pid;
  changed_.notify();
}

void BackgroundCommand::finish() {
  has_ended_ = true;
  job_->finish_input();
  changed_.notify();
}

uint64_t BackgroundCommand::bytes_held() const {
  const ExecSpec& exec = command_->exec;
  const uint64_t in_result =
      std::min<uint64_t>(bytes_written_, exec.max_stdout() + exec.max_stderr());
  return in_result + log_.bytes_held() +
         std::min<uint64_t>(unread_.out.total() + unread_.err.total(), 2 * kMostUnread);
}

// If the request included stdin, the command gets no other input.
Task<std::string> BackgroundCommand::read_input() {
  if (!command_->has_input) co_await forever();
  co_return std::exchange(has_fed_, true) ? "" : command_->exec.input.substr(job_->written());
}

Task<> BackgroundCommand::write_output(wire::Stdio stdio, std::string_view bytes) {
  const Capture& waiting = stdio == wire::Stdio::Out ? unread_.out : unread_.err;
  std::string_view& undelivered = undelivered_.at(stdio == wire::Stdio::Out ? 0 : 1) = bytes;
  const ScopeExit leave([&] { undelivered = {}; });
  const auto fits = [&] { return waiting.total() + bytes.size() <= kMostUnread; };
  while (!fits() && Clock::now() < last_read_ + kReaderTimeout) {
    const auto seen = last_read_;
    co_await within(seen + kReaderTimeout - Clock::now(),
                    changed_.until([&] { return last_read_ != seen; }));
  }
  const auto wait = [&] { return log_.has_room_at(stdio, bytes.size()) - Clock::now(); };
  while (wait() > 0s) co_await within(wait(), changed_.until([&] { return wait() <= 0s; }));
  (stdio == wire::Stdio::Out ? unread_.out : unread_.err).append(bytes);
  log_.append(stdio, bytes);
  bytes_written_ += bytes.size();
  changed_.notify();
}

Task<BackgroundCommand::Output> BackgroundCommand::read(Duration timeout) {
  check_is_current();
  const auto has_data = [this] {
    return has_ended_ || unread_.out.total() + unread_.err.total() > 0;
  };
  co_await within(timeout, changed_.until(has_data));
  Output output = std::exchange(unread_, no_output());
  output.has_ended = has_ended_;
  output.end = log_.end();
  last_read_ = Clock::now();
  has_plain_reader_ = true;
  changed_.notify();
  co_return output;
}

Task<BackgroundCommand::Slice> BackgroundCommand::read_since(OutputLog::Position from,
                                                             Duration timeout) {
  check_is_current();
  co_await within(timeout, changed_.until([&] { return has_ended_ || log_.end() != from; }));
  Slice slice{log_.read(from, Clock::now()), log_.end(), has_ended_};
  if (!has_plain_reader_) last_read_ = {};  // The command need not wait for one to come.
  changed_.notify();
  co_return slice;
}

Task<> BackgroundCommand::write(std::string_view bytes, bool then_close) {
  check_is_current();
  bool is_taken = job_ && !command_->has_input;
  if (is_taken) {
    const Mutex::Lock lock(writing_);
    co_await lock.acquire();
    is_taken = co_await job_->write(bytes);
    if (then_close && command_->terminal) co_await job_->write(kControlD);
    if (then_close && !command_->terminal) job_->finish_input();
  }
  if (is_taken || bytes.empty()) co_return;
  throw Error(Fault::FileError, "the command's stdin is closed; start it again, without `stdin`", 0,
              EPIPE);
}

Task<> BackgroundCommand::resize(wire::TerminalSize size) {
  check_is_current();
  if (!command_->terminal) refuse("the command has no terminal; start it with one");
  if (job_ && !has_ended_) job_->resize(size);
  co_return;
}

void BackgroundCommand::kill(uint8_t signal) {
  check_is_current();
  if (job_ && (!has_ended_ || signal == SIGKILL)) job_->stop(signal);
}

}  // namespace cloche
