// Starts the cases of one submission, each as a new process that finds clean files.
#pragma once

#include "guest/exec/interpreter.h"
#include "guest/judge/file_baseline.h"

namespace cloche::guest {

class Cases {
 public:
  // `kill_code` ends every process of the code's, and waits for them.
  Cases(ResourceController& controller, std::function<void()> kill_code)
      : controller_(controller), kill_code_(std::move(kill_code)), limits_(controller.limits()) {}

  // The case before it must be over. Only the first gets a `prepared`.
  Interpreter start(const wire::Run& message, std::optional<Interpreter> prepared);
  // For each child of the agent's that has ended or stopped.
  void note_change(pid_t pid) {
    is_server_lost_ = is_server_lost_ || (server_ && server_->process.pid == pid);
  }

 private:
  Interpreter start_python(const wire::Run& message, std::optional<Interpreter> prepared);
  [[nodiscard]] std::optional<Interpreter> fork(const Interpreter& server,
                                                std::string_view test) const;
  [[nodiscard]] Interpreter start_compiled(const wire::Run& message) const;

  ResourceController& controller_;
  std::function<void()> kill_code_;
  wire::Limits limits_;
  std::optional<FileBaseline> baseline_;
  std::optional<Interpreter> server_;  // The Python that forks.
  bool is_server_lost_ = false;
  std::string source_path_;  // The server's.
};

}  // namespace cloche::guest
