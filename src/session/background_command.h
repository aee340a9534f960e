// A command that runs in a session while no caller waits for it.
#pragma once

#include "api/result.h"
#include "api/specs.h"
#include "api/streams.h"
#include "io/mutex.h"
#include "session/output_log.h"
#include "wire/link.h"

namespace cloche {

// If nobody reads the output, only its head and its tail are kept, so the command never waits.
// While somebody does read, the command waits for that reader instead.
class BackgroundCommand : public Streams {
 public:
  struct Output {
    Capture out, err;
    bool has_ended = false;
    OutputLog::Position end{};
  };

  // A command that was running when a checkpoint was made.
  struct Saved {
    std::shared_ptr<const CommandSpec> command;
    wire::JobId job = 0;
    uint32_t pid = 0;
  };

  // All that a command has printed, and its result, which is provisional if it is still running.
  struct Transcript {
    std::shared_ptr<const CommandSpec> command;
    Output unread;
    OutputLog log;
    Result result;
    uint64_t bytes_written = 0;
  };

  BackgroundCommand(wire::Link& link, CommandSpec command);
  BackgroundCommand(wire::Link& link, const Saved& saved);
  // It counts as ended. If it was running, an instance from a checkpoint replaces it.
  explicit BackgroundCommand(Transcript transcript);
  // Nothing if the command has exited.
  [[nodiscard]] std::optional<Saved> save() const;
  [[nodiscard]] Transcript transcript() const;

  // After a rollback: takes over the output that this command's earlier instance had collected.
  void replace(BackgroundCommand& predecessor);

  // For the session, which follows the job to its end. `begin` takes an empty result, and returns
  // the one to fill in, which has the output that `replace` took over.
  Result& begin(Result empty);
  wire::Job& job() { return *job_; }
  void finish();
  // Destroys the job. No task may still be using it.
  void release_job() { job_.reset(); }

  // Waits up to `timeout` for output, and returns all output since the last call.
  Task<Output> read(Duration timeout);
  // The same for a reader that keeps its own position, and so takes nothing from the others.
  struct Slice {
    std::array<OutputLog::Piece, 2> streams;
    OutputLog::Position end{};
    bool has_ended = false;
  };
  Task<Slice> read_since(OutputLog::Position from, Duration timeout);
  // Throws FileError if the command has closed its input.
  Task<> write(std::string_view bytes, bool then_close);
  Task<> resize(wire::TerminalSize size);
  void kill(uint8_t signal);
  Task<> until_ended();
  // Then it has a `pid`, unless it has ended without ever starting.
  Task<> until_started();
  [[nodiscard]] uint32_t pid() const { return pid_; }
  [[nodiscard]] OutputLog::Position end_of_output() const { return log_.end(); }

  // Roughly how much of the server's memory the command's output uses.
  [[nodiscard]] uint64_t bytes_held() const;
  [[nodiscard]] bool is_restored() const { return is_restored_; }
  [[nodiscard]] const CommandSpec& command() const { return *command_; }
  // Null while it runs.
  [[nodiscard]] const Result* result() const { return has_ended_ ? &result_ : nullptr; }

 private:
  void check_is_current() const;
  void report_pid(uint32_t pid) override;
  Task<std::string> read_input() override;
  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override;

  std::shared_ptr<const CommandSpec> command_;
  std::unique_ptr<wire::Job> job_;
  bool is_restored_ = false;
  uint32_t pid_ = 0;
  bool has_fed_ = false;
  uint64_t bytes_written_ = 0;
  Output unread_;
  OutputLog log_;
  Clock::time_point last_read_;
  bool has_plain_reader_ = false;  // Somebody has called `read`.
  Mutex writing_;
  bool is_replaced_ = false;
  bool has_inherited_ = false;
  std::array<std::string_view, 2> undelivered_;  // Of stdout and stderr: what waits for a reader.
  Result result_;
  bool has_ended_ = false;
  Condition changed_;
};

wire::Spawn message_for(const CommandSpec& command);

}  // namespace cloche
