// An interpreter that stays, and runs one cell after another.
//
// Its program (see runners/) and the agent meet in the folder /run/cloche/session/LANGUAGE:
//
//   down      A FIFO of cells. Each is its number, its flags, a count, that many NAME=VALUE, and
//             the size of its code, all followed by NULs; then the code. Number 0 asks for every
//             variable. The flag `o` says to open `out` and `err` again, `i` to read `in`, `p`
//             that a layer of packages has been mounted, and `r` to reseed random numbers.
//   up        A FIFO of lines: `ready` once, and then for each cell perhaps `stopped`, when the
//             code is no longer running and needs no more interrupts, and at last its exit code.
//   out, err  FIFOs for the cell's output. They are replaced when a process is left holding them.
//             The interpreter's first descriptors 1 and 2 are for background output.
//   notes     A file to append to.
//   in, cell  Files with the cell's input; and for bash, which reads a FIFO slowly, its code.
//   scratch   A file of the program's own.
#pragma once

#include "guest/cage.h"
#include "guest/interpreter.h"
#include "guest/session/background.h"

namespace cloche::guest {

inline constexpr std::string_view kSessionFolder = "/run/cloche/session";

class Resident {
 public:
  // It takes over `prepared`, if there is one, which must suit it.
  Resident(wire::Language language, const std::vector<std::string>& env,
           std::optional<Interpreter> prepared, const Cage& cage, Background& background);
  Resident(const Resident&) = delete;
  ~Resident();

  static wire::Run order_for(wire::Language language, const std::vector<std::string>& env);
  static std::unique_ptr<Group> group_for(wire::Language language, const Cage& cage);

  // Blocks until it is ready or has gone, or the start allowance has passed.
  void wait_until_ready();
  // While no cell runs.
  void advance_idle(Poller& poller);

  void submit(const wire::Cell& order);
  // Sends what did not fit in the FIFO.
  void feed(Poller& poller);
  // Takes back a cell without code, unless the interpreter has begun to read it.
  bool withdraw();
  // Follows a cell whose output has been passed on. `is_shared` if other processes hold its pipes.
  void tidy(bool is_shared);

  // Reads `up`, which sets what the next three return.
  void listen();
  [[nodiscard]] bool is_ready() const { return is_ready_; }
  [[nodiscard]] bool has_stopped() const { return has_stopped_; }
  [[nodiscard]] std::optional<uint8_t> exit_code() const { return exit_code_; }

  void ended(const Death& death) { death_ = death; }
  [[nodiscard]] const std::optional<Death>& death() const { return death_; }

  [[nodiscard]] pid_t pid() const { return process_.pid; }
  [[nodiscard]] const Group& group() const { return *group_; }
  [[nodiscard]] int up() const { return up_.get(); }
  // Until it is ready, these are its first pipes, on which a failure to start is told.
  [[nodiscard]] int output(wire::Stdio stdio) const;
  [[nodiscard]] uint64_t memory_kb() const;

  bool is_busy = false;
  bool has_new_packages = false;
  bool has_twins = false;

 private:
  struct Fifo {
    Fd read, write;  // With a writer of our own, it never reads as ended.
  };

  Fd make_fifo(const char* name, int flags);
  void renew_outputs();

  wire::Language language_;
  Background& background_;
  fs::path folder_;
  std::unique_ptr<Group> group_;
  Process process_;
  std::vector<std::string> program_files_;  // In the home, until they have been read.
  Fd down_, up_, notes_, input_, code_, statm_;
  Fifo out_, err_;
  bool has_new_outputs_ = false;
  bool has_input_ = false;
  size_t sent_size_ = 0;
  std::string unsent_;

  std::string heard_;
  bool is_ready_ = false;
  bool has_stopped_ = false;
  std::optional<uint8_t> exit_code_;
  std::optional<Death> death_;
};

}  // namespace cloche::guest
