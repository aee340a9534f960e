#include "engine/session/session.h"

#include <sys/random.h>

#include "base/hash.h"
#include "base/scope_exit.h"
#include "engine/advice.h"
#include "engine/execution.h"
#include "engine/transfer.h"

namespace cloche {
namespace {

constexpr size_t kMostCommands = 64;  // That run; and so many that have ended are remembered.
constexpr Duration kStepOvertime = wire::kCellOvertimeSeconds * 1s;
constexpr Duration kStopTime = kStepOvertime + wire::kStartAllowanceSeconds * 1s;
constexpr double kDescribeSeconds = 10;

Duration duration_of(double seconds) { return std::chrono::microseconds(microseconds(seconds)); }

[[noreturn]] void overran() {
  fail(Fault::GuestFailure, "the sandbox did not stop when it was told to, so it was destroyed");
}

// Once the code has ended, its output may take as long as its reader does.
Task<> pass_on_stop(wire::Job& job, Latch& stop, Latch& exited) {
  co_await stop.wait();
  job.stop();
  const bool has_obeyed = co_await race(exited.wait(), job.elapse(kStopTime));
  if (!has_obeyed) overran();
  co_await forever();
}

Task<> until_overdue(const Request& request, Latch& started) {
  co_await started.wait();
  co_await sleep_for(duration_of(request.timeout) + 100ms);
}

Task<> collect(wire::Link& link, std::optional<wire::Backlog>& backlog) {
  wire::Job job(link, wire::Collect());
  backlog = co_await job.expect_within<wire::Backlog>(kStopTime);
}

}  // namespace

Error ended_error(std::string_view cause) {
  return {Fault::SessionEnded, cat("the session has ended: ", cause, "; make a new one")};
}

std::string new_id() {
  std::string bytes(32, '\0');
  check(getrandom(bytes.data(), bytes.size(), 0), "get random bytes");
  return digest_of(bytes).substr(0, 32);
}

Session::Session(Tenant owner, SessionRequest request, Dispatcher& dispatcher,
                 Dispatcher::Loan loan, Result blank, OnEnd on_end, const Checkpoint* origin)
    : id_(new_id()),
      owner_(std::move(owner)),
      request_(std::move(request)),
      dispatcher_(dispatcher),
      loan_(std::move(loan)),
      blank_(std::move(blank)),
      on_end_(std::move(on_end)),
      tool_calls_(link(), request_.tools) {
  record_.packages[request_.request.registry()] = request_.request.packages;
  if (loan_.gateway) loan_.gateway->set_doorbell([this] { return wake(); });
  if (origin != nullptr) take_up(*origin);
}

Task<> Session::live() {
  try {
    auto life =
        either(either(ended_.wait(), keep_time()), jobs_.keep_up([this] { return do_chores(); }));
    co_await loan_.sandbox->converse(std::move(life), Fault::GuestFailure);
  } catch (const std::exception& failure) {
    if (is_cancellation(failure)) throw;
    end(as_error(failure).what());
  }
  co_await changed_.until([this] { return moves_.empty(); });
  loan_.gateway.reset();
  co_await loan_.sandbox->end();
  loan_.ticket.reset();
  checkpoints_.clear();
  paused_.reset();
  gone_.set();
}

Task<> Session::do_chores() {
  auto chores = either(background_.run(), tool_calls_.serve());
  if (!loan_.gateway) return chores;
  return either(std::move(chores),
                connections_.keep_up([this] { return loan_.gateway->serve(link()); }));
}

void Session::end(std::string cause) {
  if (!ended_.is_set()) ending_ = std::move(cause);
  ended_.set();
}

// The idle time can end no sooner than a whole timeout from now, so no use has to wake this.
Task<> Session::keep_time() {
  const ScopeExit leave([this] { halted_.set(); });
  const Duration idle_timeout = duration_of(request_.idle_timeout);
  const Duration lifetime = duration_of(request_.max_lifetime);
  const auto idle = [this] { return is_paused() ? Duration() : idle_time(); };
  while (age() < lifetime && idle() < idle_timeout) {
    co_await sleep_for(std::min(lifetime - age(), idle_timeout - idle()));
  }
  end(age() >= lifetime
          ? cat("it expired at the age of ", request_.max_lifetime, " s (max_lifetime)")
          : cat("it expired after ", request_.idle_timeout, " s without use (idle_timeout)"));
}

// Makes the work a use of the session, and ends it if the session ends.
Task<> Session::hold(Task<> work) {
  ++users_;
  const ScopeExit leave([&] {
    --users_;
    last_use_ = Clock::now();
  });
  bool is_done = false;
  try {
    if (!ended_.is_set()) is_done = co_await race(std::move(work), ended_.wait());
  } catch (const Error& error) {
    if (error.fault() == Fault::GuestFailure) end(error.what());
    throw;
  }
  if (!is_done) throw ended_error(ending_);
}

Task<> Session::in_turn(Task<> work) { return hold(when_first(std::move(work))); }

Task<> Session::when_first(Task<> work) {
  const Place place(line_, changed_);
  co_await place.until_first();
  co_await std::move(work);
}

Task<> Session::use(Task<> work) { return hold(beside_cells(std::move(work))); }

Task<> Session::beside_cells(Task<> work) {
  co_await wake();
  ++users_beside_;
  const ScopeExit leave([&] {
    --users_beside_;
    changed_.notify();
  });
  const bool is_done = co_await jobs_.guard(std::move(work));
  if (is_done) co_return;
  fail(Fault::RolledBack,
       "the session was rolled back during this call, which undid what it had done; call again");
}

// A step may share the turn of one that waited for it, as they do one machine. It cannot pass that
// turn on, or overlapping steps would hold it for ever.
Task<> Session::take_turn(const Request& request, Turn& turn) {
  if (const Turn first = turn_.lock()) {
    dispatcher_.charge(owner_);
    turn = std::make_shared<Turn::element_type>(*first);
    co_return;
  }
  auto ticket = co_await dispatcher_.take_turn(request, owner_);
  turn_ = turn = std::make_shared<Turn::element_type>(std::move(ticket));
}

Result Session::result_for(const Request& request) const {
  Result result = blank_;
  result.id = request.id;
  result.out = Capture(request.max_stdout());
  result.err = Capture(request.max_stderr());
  return result;
}

Task<> Session::oversee(wire::Job& job, const Request& request, Streams& streams, Latch& stop,
                        Latch& started, Result& result) const {
  const Duration cpu_before = loan_.sandbox->usage().cpu;
  Latch exited;
  const Oversight oversight{.overtime = kStepOvertime, .started = &started, .exited = &exited};
  bool in_time = false;
  co_await either(assign(in_time, attend(job, request, streams, result, oversight)),
                  pass_on_stop(job, stop, exited));
  if (!in_time) overran();
  result.host = loan_.sandbox->usage();
  result.host.cpu -= std::min(result.host.cpu, cpu_before);
}

Task<Result> Session::run_cell(const Submission& cell, Streams& streams, Latch& stop) {
  Result result = result_for(cell.request);
  result.state = State::Kept;
  co_await hold(cell_step(cell, streams, stop, result));
  co_return result;
}

Task<> Session::cell_step(const Submission& cell, Streams& streams, Latch& stop, Result& result) {
  const Request& request = cell.request;
  const auto arrival = Clock::now();
  const Place place(line_, changed_);
  co_await either(place.until_first(), stop.wait());
  const auto entry = stops_.insert(stops_.end(), &stop);
  const ScopeExit leave([&] { stops_.erase(entry); });
  Turn turn;
  SharedCheckpoint before;
  if (!stop.is_set()) co_await either(prepare_cell(request, turn, before), stop.wait());
  result.timing.total = result.timing.queue = Clock::now() - arrival;
  if (stop.is_set()) co_return result.cancel();

  record_.languages.insert(request.language);
  wire::Cell order{.language = request.language,
                   .number = record_.history.count() + 1,
                   .code = code_to_run(request),
                   .input = cell.input};
  {
    wire::Job job(link(), with_limits(std::move(order), request));
    Latch started;
    auto work = oversee(job, request, streams, stop, started, result);
    if (!request_.tools.empty())
      work = either(std::move(work), relay_calls(request, streams, stop, started, turn));
    co_await std::move(work);
  }
  if (before) co_await undo_if_failed(before, result);

  if (loan_.gateway) note_denials(*loan_.gateway, result);
  std::ranges::move(advice_on(request.code, request.language), std::back_inserter(result.warnings));
  result.timing.total = Clock::now() - arrival;
  record_.history.add(request, result);
}

Task<> Session::prepare_cell(const Request& request, Turn& turn, SharedCheckpoint& before) {
  co_await wake();
  co_await take_turn(request, turn);
  if (!request_.rolls_back) co_return;
  const Place place(moves_, changed_);
  co_await place.until_first();
  co_await move(save(before, false));
}

// Calls fail once the cell has to end, since Node.js cannot be interrupted while it waits for one.
// A tool may itself need a sandbox, so a cell that calls one gives up its CPUs.
Task<> Session::relay_calls(const Request& request, Streams& streams, Latch& stop, Latch& started,
                            Turn& turn) {
  co_await either(tool_calls_.relay(streams, [&] { turn.reset(); }),
                  either(stop.wait(), until_overdue(request, started)));
  co_await forever();
}

Task<Result> Session::run_command(const CommandRequest& command, Streams& streams, Latch& stop) {
  Result result = result_for(command.request);
  co_await use(command_step(command, streams, stop, result));
  co_return result;
}

Task<> Session::command_step(const CommandRequest& command, Streams& streams, Latch& stop,
                             Result& result) {
  const auto arrival = Clock::now();
  check_room_for_command();
  const auto entry = stops_.insert(stops_.end(), &stop);
  const ScopeExit leave([&] { stops_.erase(entry); });
  Turn turn;
  co_await either(take_turn(command.request, turn), stop.wait());
  result.timing.total = result.timing.queue = Clock::now() - arrival;
  if (stop.is_set()) co_return result.cancel();

  wire::Job job(link(), order_for(command));
  Latch started;
  co_await oversee(job, command.request, streams, stop, started, result);
  if (loan_.gateway) note_denials(*loan_.gateway, result);
  result.timing.total = Clock::now() - arrival;
}

void Session::check_room_for_command() const {
  if (background_.size() + stops_.size() < kMostCommands) return;
  throw Error(Fault::Busy, cat("the session has ", kMostCommands, " commands running; end some"),
              1);
}

Task<uint64_t> Session::start_command(CommandRequest command) {
  uint64_t number = 0;
  co_await use(start_step(command, number));
  co_return number;
}

Task<> Session::start_step(CommandRequest& command, uint64_t& number) {
  check_room_for_command();
  if (commands_.size() - background_.size() >= kMostCommands) {
    const auto oldest = std::ranges::find_if(
        commands_, [](const auto& entry) { return entry.second->result().has_value(); });
    if (oldest != commands_.end()) commands_.erase(oldest);
  }
  number = last_command_ + 1;
  co_return enlist(number, std::make_shared<BackgroundCommand>(link(), std::move(command)));
}

void Session::enlist(uint64_t number, std::shared_ptr<BackgroundCommand> command) {
  background_.start(background_step(command));
  commands_[number] = std::move(command);
  last_command_ = std::max(last_command_, number);
}

Task<> Session::background_step(std::shared_ptr<BackgroundCommand> command) {
  const auto arrival = Clock::now();
  const Request& request = command->command().request;
  Result result = result_for(request);
  command->hand_on_output(result);
  result.cancel();  // Unless it ends before the session does, or goes back.
  const ScopeExit leave([&] {
    result.timing.total = Clock::now() - arrival;
    finish(*command, result);
  });
  Latch never;
  Latch started;
  co_await oversee(command->job(), request, *command, never, started, result);
  if (loan_.gateway) note_denials(*loan_.gateway, result);
}

void Session::finish(BackgroundCommand& command, const Result& result) const {
  on_end_(*this, command.command(), result);
  command.finish(result);
}

// The chores must have stopped.
void Session::drop_commands() {
  for (const auto& [number, command] : commands_) {
    if (!command->result()) {  // Its step had not begun.
      Result result = result_for(command->command().request);
      result.cancel();
      finish(*command, result);
    }
    command->leave_link();
  }
}

std::shared_ptr<BackgroundCommand> Session::command(uint64_t number) const {
  const auto found = commands_.find(number);
  if (found != commands_.end()) return found->second;
  fail(Fault::NotFound, "the session has no command ", number,
       "; of those that have ended, it keeps the last ", kMostCommands);
}

bool Session::interrupt() {
  last_use_ = Clock::now();
  for (Latch* stop : stops_) stop->set();
  return !stops_.empty();
}

Task<> Session::reset(std::optional<Language> language) { return in_turn(reset_step(language)); }

Task<> Session::reset_step(std::optional<Language> language) {
  co_await wake();
  for (const Language each :
       {Language::Python, Language::JavaScript, Language::TypeScript, Language::Shell}) {
    if (language.value_or(each) != each) continue;
    link().send(wire::Reset{each});
    record_.languages.erase(each);
  }
}

Task<> Session::install(Request request, const Ceilings& ceilings, Progress progress) {
  require_vm(*loan_.sandbox->hardware()->backend, "installing into a session that is open");
  co_await in_turn(install_step(request, ceilings, progress));
}

// All of a registry's packages are resolved together, so that they agree, into one new layer.
Task<> Session::install_step(Request& request, const Ceilings& ceilings, const Progress& progress) {
  co_await wake();
  Layers& layers = dispatcher_.engine().layers();
  co_await layers.check_names(request);
  const wire::Registry registry = request.registry();
  const auto added = request.specs();
  for (const auto& text : record_.packages[registry]) {
    if (std::ranges::count(added, image::Spec::parse(registry, text).name, &image::Spec::name) == 0)
      request.packages.push_back(text);
  }
  validate(request, ceilings);
  Turn turn;
  co_await take_turn(request, turn);
  std::vector<std::string> warnings;
  const image::Entry layer =
      co_await layers.obtain(request, *loan_.sandbox->hardware(), progress, warnings);
  for (const auto& warning : warnings) progress("warning: " + warning);
  co_await send_layer(link(), request, layer.file("layer"));
  record_.packages[registry] = request.packages;
}

std::vector<std::string> Session::packages() const {
  std::vector<std::string> all;
  for (const auto& [registry, texts] : record_.packages)
    all.insert(all.end(), texts.begin(), texts.end());
  return all;
}

Task<std::string> Session::summary(size_t max_chars) {
  VariablesByLanguage variables;
  co_await in_turn(describe(variables));
  co_return summarize(record_.history, variables, request_.tools, max_chars);
}

// It must not be cancelled half way, or the next cell would meet an interpreter that is busy.
Task<> Session::describe(VariablesByLanguage& variables) {
  co_await wake();
  for (const Language language : record_.languages) {
    const Request request{.language = language, .timeout = kDescribeSeconds};
    wire::Job job(link(), with_limits(wire::Cell{.language = language}, request));
    Streams silence;
    Latch never;
    Latch started;
    Result result;
    co_await oversee(job, request, silence, never, started, result);
    if (!result.variables.empty() || result.status == Status::Timeout)
      variables[language] = std::move(result.variables);
  }
}

Task<wire::Backlog> Session::take_background_output() {
  std::optional<wire::Backlog> backlog;
  co_await use(collect(link(), backlog));
  if (!backlog) fail(Fault::GuestFailure, "the sandbox did not answer; close the session");
  co_return std::move(*backlog);
}

}  // namespace cloche
