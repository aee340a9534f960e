#include "session/cell_queue.h"

#include "api/advice.h"
#include "api/validation.h"
#include "sandbox/transfer.h"

namespace cloche {
namespace {

constexpr double kListVariablesSeconds = 10;
constexpr size_t kMostInterpreters = 64;

Task<> until_overdue(const ExecSpec& exec, Latch& started) {
  co_await started.wait();
  co_await sleep_for(from_seconds(exec.timeout) + 100ms);
}

bool should_be_undone(const Result& result) {
  return result.status == Status::Timeout || result.status == Status::CpuLimit ||
         result.status == Status::OutOfMemory || result.loss == wire::Loss::DuringCell;
}

}  // namespace

Task<> CellQueue::enqueue(Task<> work) { return sandbox_.hold(with_lock(std::move(work))); }

Task<> CellQueue::with_lock(Task<> work) {
  const Mutex::Lock lock(mutex_);
  co_await lock.acquire();
  co_await std::move(work);
}

Task<Result> CellQueue::run(const CellSpec& cell, Streams& streams, Latch& stop) {
  Result result = sandbox_.result_for(cell.exec);
  result.state = InterpreterState::Kept;
  co_await sandbox_.hold(run_with_lock(cell, streams, stop, result));
  co_return result;
}

Task<> CellQueue::run_with_lock(const CellSpec& cell, Streams& streams, Latch& stop,
                                Result& result) {
  const ExecSpec& exec = cell.exec;
  const auto arrival = Clock::now();
  const Mutex::Lock lock(mutex_);
  co_await either(lock.acquire(), stop.wait());
  const SessionSandbox::Foreground foreground(sandbox_, stop);
  Turn turn;
  SharedCheckpoint before;
  if (!stop.is_set()) co_await either(prepare(exec, turn, before), stop.wait());
  result.timing.total = result.timing.queue = Clock::now() - arrival;
  if (stop.is_set()) co_return result.cancel();

  const Record::Interpreter interpreter(cell.language, cell.options.context);
  if (record_.interpreters.size() >= kMostInterpreters &&
      !record_.interpreters.contains(interpreter))
    refuse("the session has ", kMostInterpreters,
           " interpreters; reset a context that you no longer need");
  record_.interpreters.insert(interpreter);
  wire::Cell message{.language = cell.language,
                     .number = record_.history.count() + 1,
                     .code = code_to_run(cell.language, exec),
                     .input = exec.input,
                     .context = cell.options.context,
                     .start_folder = cell.start_folder,
                     .is_structured = cell.options.structured_output};
  {
    wire::Job job(sandbox_.link(), with_limits(std::move(message), exec));
    Latch started;
    auto work = sandbox_.supervise(job, exec, streams, stop, started, result);
    if (!sandbox_.spec().tools.empty())
      work = either(std::move(work), relay_tool_calls(exec, streams, stop, started, turn));
    co_await std::move(work);
  }
  if (before && should_be_undone(result)) co_await undo(before, result);
  sandbox_.move_notices_to(result);
  report_lost_state(interpreter, result);
  sandbox_.note_denials(result);
  std::ranges::move(advice_on(exec.code, cell.language), std::back_inserter(result.warnings));
  result.timing.total = Clock::now() - arrival;
  record_.history.add(cell, result);
}

// A command's result may have taken the notice, and there may be several interpreters.
void CellQueue::report_lost_state(const Record::Interpreter& interpreter, Result& result) {
  const bool has_notice =
      std::ranges::count(result.warnings, WarningCode::StateLost, &Warning::code) > 0;
  if (record_.lost.erase(interpreter) == 0 && !has_notice) return;
  if (result.state == InterpreterState::Kept) result.state = InterpreterState::Lost;
  if (!has_notice)
    result.warn(WarningCode::StateLost,
                "the session resumed from its files alone, so this cell ran in a new interpreter");
}

Task<> CellQueue::prepare(const ExecSpec& exec, Turn& turn, SharedCheckpoint& before) {
  co_await sandbox_.wake();
  turn = co_await sandbox_.take_turn(exec, true);
  if (sandbox_.spec().rolls_back) before = co_await checkpoints_.make();
}

// Tool calls fail once the cell has to end, since Node.js cannot be interrupted during such a call.
// A tool may itself need a sandbox, so a cell that calls one gives up its CPUs.
Task<> CellQueue::relay_tool_calls(const ExecSpec& exec, Streams& streams, Latch& stop,
                                   Latch& started, Turn& turn) {
  co_await either(tool_calls_.relay(streams, [&] { (*turn)->wait_for_tool(); }),
                  either(stop.wait(), until_overdue(exec, started)));
  co_await forever();
}

Task<> CellQueue::undo(SharedCheckpoint before, Result& result) {
  try {
    co_await checkpoints_.roll_back(std::move(before));
    result.state = InterpreterState::RolledBack;
    result.changed_files.clear();
    result.variables.clear();
    std::erase_if(result.warnings, [](const Warning& warning) {
      return warning.code == WarningCode::ChangedFilesIncomplete;
    });
  } catch (const Error& error) {
    if (sandbox_.state().has_ended() || sandbox_.has_stopped()) throw;
    result.warn(WarningCode::RollbackFailed, "the cell could not be undone: ", error.what());
  }
}

Task<> CellQueue::reset(std::optional<Language> language, std::optional<std::string> context) {
  return enqueue(end_interpreters(language, std::move(context)));
}

Task<> CellQueue::end_interpreters(std::optional<Language> language,
                                   std::optional<std::string> context) {
  co_await sandbox_.wake();
  for (const Language each : kLanguages) {
    if (language.value_or(each) != each) continue;
    sandbox_.link().send(wire::Reset{each, context});
    const auto is_ended = [&](const Record::Interpreter& interpreter) {
      return interpreter == Record::Interpreter(each, context.value_or(interpreter.second));
    };
    std::erase_if(record_.interpreters, is_ended);
    std::erase_if(record_.lost, is_ended);
  }
}

Task<> CellQueue::install(SandboxSpec wanted, const Ceilings& ceilings, Streams& streams) {
  return enqueue(send_packages(std::move(wanted), ceilings, streams));
}

// All of a registry's packages are resolved together, so that they agree, into one new layer.
Task<> CellQueue::send_packages(SandboxSpec wanted, const Ceilings& ceilings, Streams& streams) {
  co_await sandbox_.wake();
  Engine& engine = sandbox_.engine();
  co_await engine.layers().check_names(wanted);
  const wire::Registry registry = wanted.registry();
  const auto added = wanted.parsed_packages();
  for (const auto& text : record_.packages[registry]) {
    if (std::ranges::count(added, PackageSpec::parse(registry, text).name, &PackageSpec::name) == 0)
      wanted.packages.push_back(text);
  }
  validate(wanted, ceilings);
  const Turn turn = co_await sandbox_.take_turn(sandbox_.spec().exec, false);
  std::vector<Warning> warnings;
  const Hardware& hardware = sandbox_.hardware();
  const store::Entry layer =
      co_await engine.layers().obtain(wanted, hardware, streams.progress(), warnings);
  for (const Warning& warning : warnings) streams.report_warning(warning);
  co_await send_layer(sandbox_.link(), registry, layer, *hardware.backend, engine.library().cache(),
                      streams.progress());
  record_.packages[registry] = wanted.packages;
  record_.layers[registry] = layer.id();
  layers_[layer.id()] = layer;
}

Task<std::string> CellQueue::summary(size_t max_chars) {
  VariablesByLanguage variables;
  co_await enqueue(assign(variables, list_variables()));
  co_return summarize(record_.history, variables, sandbox_.spec().tools, max_chars);
}

// This task must not be cancelled half way, or the next cell would find its interpreter busy.
Task<VariablesByLanguage> CellQueue::list_variables() {
  co_await sandbox_.wake();
  VariablesByLanguage variables;
  const ExecSpec exec{.timeout = kListVariablesSeconds};
  for (const Language language : kLanguages) {
    if (!record_.interpreters.contains({language, ""})) continue;
    wire::Job job(sandbox_.link(), with_limits(wire::Cell{.language = language}, exec));
    Streams no_streams;
    Latch never;
    Latch started;
    Result result;
    co_await sandbox_.supervise(job, exec, no_streams, never, started, result);
    if (!result.variables.empty() || result.status == Status::Timeout)
      variables[language] = std::move(result.variables);
  }
  co_return variables;
}

}  // namespace cloche
