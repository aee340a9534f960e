// A command in a session, from the side of whoever is not waiting for it.
#pragma once

#include "engine/result.h"
#include "engine/session/requests.h"
#include "engine/streams.h"
#include "wire/link.h"

namespace cloche {

// Output that nobody reads keeps its head and its tail, so it holds nothing up. While somebody does
// read, the command waits for them instead.
class BackgroundCommand : public Streams {
 public:
  struct Output {
    Capture out, err;
    bool has_ended = false;
  };

  // One that was running when a checkpoint was made.
  struct Saved {
    std::shared_ptr<const CommandRequest> command;
    wire::JobId job = 0;
  };

  BackgroundCommand(wire::Link& link, CommandRequest command);
  BackgroundCommand(wire::Link& link, const Saved& saved);
  // Nothing if it has exited.
  [[nodiscard]] std::optional<Saved> save() const;

  // After a rollback: takes over the output of the same command as it last was.
  void replace(BackgroundCommand& predecessor);
  // Puts that output in a result.
  void hand_on_output(Result& result);

  // For the session, which sees the job through.
  wire::Job& job() { return *job_; }
  void finish(Result result);
  // Lets go of the job, which nobody may be using.
  void leave_link() { job_.reset(); }

  // What has come since the last call, once there is any, or `patience` has run out.
  Task<Output> read(Duration patience);
  // Throws FileError if the command has closed its input.
  Task<> write(std::string_view bytes, bool then_close);
  void kill(uint8_t signal);
  Task<> until_ended();

  // About what its output takes of the server's memory.
  [[nodiscard]] uint64_t bytes_held() const;
  [[nodiscard]] bool is_restored() const { return is_restored_; }
  [[nodiscard]] const CommandRequest& command() const { return *command_; }
  [[nodiscard]] const std::optional<Result>& result() const { return result_; }

 private:
  void check_is_current() const;
  Task<std::string> read_input() override;
  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override;

  std::shared_ptr<const CommandRequest> command_;
  std::unique_ptr<wire::Job> job_;
  bool is_restored_ = false;
  bool has_fed_ = false;
  uint64_t bytes_written_ = 0;
  Output unread_;
  Clock::time_point last_read_;
  bool is_writing_ = false;
  bool is_replaced_ = false;
  std::optional<Output> inherited_;
  std::optional<Result> result_;
  Condition changed_;
};

wire::Spawn order_for(const CommandRequest& command);

}  // namespace cloche
