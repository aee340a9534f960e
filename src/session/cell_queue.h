// Runs a session's cells one at a time, in one queue with other work that needs idle interpreters.
#pragma once

#include "session/checkpoints.h"
#include "session/tool_calls.h"

namespace cloche {

class CellQueue {
 public:
  CellQueue(SessionSandbox& sandbox, Record& record, Checkpoints& checkpoints)
      : sandbox_(sandbox),
        record_(record),
        checkpoints_(checkpoints),
        tool_calls_(sandbox.link(), sandbox.spec().tools) {}

  // Setting `stop` interrupts the cell, which then has a result like any other.
  Task<Result> run(const CellSpec& cell, Streams& streams, Latch& stop);
  // Ends the interpreters of that language and that context. Nothing stands for all.
  Task<> reset(std::optional<Language> language, std::optional<std::string> context = {});
  // Adds the spec's packages to those that the session has.
  Task<> install(SandboxSpec wanted, const Ceilings& ceilings, Streams& streams);
  Task<std::string> summary(size_t max_chars);
  // Runs other work between two cells, as a use of the session.
  Task<> enqueue(Task<> work);

  // For work that must not count as a use.
  Mutex& mutex() { return mutex_; }
  [[nodiscard]] bool is_empty() const { return mutex_.is_free(); }
  ToolCalls& tool_calls() { return tool_calls_; }
  // The layers that `install` has sent, by id. A rollback may bring any of them back.
  using Layers = std::map<std::string, store::Entry>;
  Layers& layers() { return layers_; }

 private:
  using Turn = SessionSandbox::Turn;

  Task<> with_lock(Task<> work);
  Task<> run_with_lock(const CellSpec& cell, Streams& streams, Latch& stop, Result& result);
  Task<> prepare(const ExecSpec& exec, Turn& turn, SharedCheckpoint& before);
  Task<> relay_tool_calls(const ExecSpec& exec, Streams& streams, Latch& stop, Latch& started,
                          Turn& turn);
  void report_lost_state(const Record::Interpreter& interpreter, Result& result);
  Task<> undo(SharedCheckpoint before, Result& result);
  Task<> end_interpreters(std::optional<Language> language, std::optional<std::string> context);
  Task<> send_packages(SandboxSpec wanted, const Ceilings& ceilings, Streams& streams);
  Task<VariablesByLanguage> list_variables();

  SessionSandbox& sandbox_;
  Record& record_;
  Checkpoints& checkpoints_;
  ToolCalls tool_calls_;
  Mutex mutex_;
  Layers layers_;
};

}  // namespace cloche
