// A long-lived interpreter that runs one cell after another.
//
// Its program (see runners/) and the agent communicate in the folder /run/cloche/session/LANGUAGE.
// For a named context it is LANGUAGE-CONTEXT, which the variable `_cloche_folder` then gives:
//
//   down      A FIFO of cells. Each is its number, its flags, a count, that many NAME=VALUE, and
//             the size of its code, all followed by NULs; then the code. Number 0 asks for every
//             variable. The flag `o` says to open `out` and `err` again, `i` to read `in`, `p`
//             that a package layer has been mounted, `r` to reseed random numbers, and `s` that
//             the output is to be structured. The flags end with the cell's timeout in
//             milliseconds. A plain `sh` gets a line to run.
//   up        A FIFO of lines: `ready` once, and then for each cell perhaps `stopped`, when the
//             code is no longer running and needs no more interrupts, and at last its exit code.
//   out, err  FIFOs for the cell's output. They are replaced when a process is left holding them.
//             The interpreter's original descriptors 1 and 2 are for background output.
//   notes     A file to append to.
//   in, cell  Files with the cell's input; and for bash, which reads a FIFO slowly, its code.
//   script    For bash, a cell that has a shebang.
//   scratch   A file for the program's private use.
#pragma once

#include <set>

#include "guest/exec/interpreter.h"
#include "guest/limits/resource_controller.h"
#include "guest/session/background.h"

namespace cloche::guest {

inline constexpr std::string_view kSessionFolder = "/run/cloche/session";

struct InterpreterName {
  wire::Language language = wire::Language::Python;
  std::string context;

  auto operator<=>(const InterpreterName&) const = default;
};

class SessionInterpreter {
 public:
  // Takes over `prepared`, if given, which must be reusable for `message_for(language, env)`.
  SessionInterpreter(const InterpreterName& name, std::vector<std::string> env,
                     const std::string& start_folder, std::optional<Interpreter> prepared,
                     const ResourceController& controller, BackgroundOutput& background);
  SessionInterpreter(const SessionInterpreter&) = delete;
  ~SessionInterpreter();

  static wire::Run message_for(wire::Language language, const std::vector<std::string>& env);
  static std::unique_ptr<Group> group_for(const InterpreterName& name,
                                          const ResourceController& controller);

  // Blocks until the interpreter is ready or has exited, or the start allowance has passed.
  void wait_until_ready();
  // While no cell runs, treats the interpreter's output as background output.
  void advance_idle(Poller& poller);

  void submit(const wire::Cell& message);
  // Sends what did not fit in the FIFO.
  void send_pending(Poller& poller);
  // Takes back a cell without code, unless the interpreter has begun to read it.
  bool withdraw();
  // Call this once a cell's output has been sent. `is_shared` means other processes hold its pipes.
  void reset_after_cell(bool is_shared);

  // Reads the FIFO `up`, and updates what the next three functions return.
  void read_status();
  [[nodiscard]] bool is_ready() const { return is_ready_; }
  [[nodiscard]] bool has_stopped() const { return has_stopped_; }
  [[nodiscard]] std::optional<uint8_t> exit_code() const { return exit_code_; }

  void ended(const WaitResult& result) { wait_result_ = result; }
  [[nodiscard]] const std::optional<WaitResult>& wait_result() const { return wait_result_; }

  [[nodiscard]] pid_t pid() const { return process_.pid; }
  [[nodiscard]] const Group& group() const { return *group_; }
  [[nodiscard]] int status_fd() const { return up_.get(); }
  // Until the interpreter is ready, returns its original pipes, which carry any start-up error.
  [[nodiscard]] int output(wire::Stdio stdio) const;
  [[nodiscard]] uint64_t memory_kb() const;

  bool is_busy = false;
  bool has_new_packages = false;
  bool has_clones = false;
  std::set<std::string> late_env;  // What the session has gained since this interpreter started.

 private:
  struct Fifo {
    Fd read, write;  // Our own writer keeps the FIFO from reading as end of file.
  };

  Fd make_fifo(const char* name, int flags);
  void replace_outputs();

  wire::Language language_;
  BackgroundOutput& background_;
  fs::path folder_;
  std::unique_ptr<Group> group_;
  Process process_;
  std::vector<std::string> program_files_;  // Kept in the home until they have been read.
  Fd down_, up_, notes_, input_, code_, statm_;
  Fifo out_, err_;
  bool has_new_outputs_ = false;
  bool has_input_ = false;
  size_t sent_size_ = 0;
  std::string unsent_;

  std::string partial_status_;
  bool is_ready_ = false;
  bool has_stopped_ = false;
  std::optional<uint8_t> exit_code_;
  std::optional<WaitResult> wait_result_;
};

}  // namespace cloche::guest
