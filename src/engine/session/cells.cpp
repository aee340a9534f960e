// Cells, and the other steps that take turns with them for the interpreters.
#include "base/scope_exit.h"
#include "engine/advice.h"
#include "engine/execution.h"
#include "engine/session/session.h"
#include "engine/transfer.h"
#include "image/tree.h"

namespace cloche {
namespace {

constexpr double kDescribeSeconds = 10;

Task<> until_overdue(const Request& request, Latch& started) {
  co_await started.wait();
  co_await sleep_for(from_seconds(request.timeout) + 100ms);
}

}  // namespace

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
  if (std::exchange(was_held_up_, false)) {
    result.warnings.emplace_back(
        "the server ran short of memory and paused the session, so its work in the background "
        "stood still");
  }

  if (loan_.gateway) note_denials(*loan_.gateway, result);
  std::ranges::move(advice_on(request.code, request.language), std::back_inserter(result.warnings));
  result.timing.total = Clock::now() - arrival;
  record_.history.add(request, result);
}

Task<> Session::prepare_cell(const Request& request, Turn& turn, SharedCheckpoint& before) {
  co_await wake();
  co_await take_turn(request, turn);
  if (!request_.rolls_back) co_return;
  co_await make_room_to_save();
  const Place place(moves_, changed_);
  co_await place.until_first();
  co_await move(save(before, false));
}

// Calls fail once the cell has to end, since Node.js cannot be interrupted while it waits for one.
// A tool may itself need a sandbox, so a cell that calls one gives up its CPUs.
Task<> Session::relay_calls(const Request& request, Streams& streams, Latch& stop, Latch& started,
                            Turn& turn) {
  co_await either(tool_calls_.relay(streams, [&] { (*turn)->wait_for_tool(); }),
                  either(stop.wait(), until_overdue(request, started)));
  co_await forever();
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
  co_await take_turn(request, turn, false);
  std::vector<std::string> warnings;
  const Hardware& hardware = *loan_.sandbox->hardware();
  const image::Entry layer = co_await layers.obtain(request, hardware, progress, warnings);
  for (const auto& warning : warnings) progress("warning: " + warning);
  if (hardware.backend->capabilities().mounts_layers) {
    co_await send_layer(link(), request, layer.file("layer"));
  } else {
    image::Store& cache = dispatcher_.engine().library().cache();
    const image::Entry files = co_await image::unpack(cache, layer, "layer", progress);
    co_await send_layer(link(), request, files.tree());
  }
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

}  // namespace cloche
