#include "engine/sandbox.h"

#include "engine/execution.h"
#include "engine/sizing.h"
#include "engine/transfer.h"

namespace cloche {
namespace {

constexpr Duration kStartUpTime = 3min;  // An emulated boot on a crowded host can be very slow.
constexpr Duration kAnswerTime = 30s;

Task<> answered_in(Duration limit, Task<> task) {
  const bool answered = co_await within(limit, std::move(task));
  if (!answered) {
    fail(Fault::GuestFailure, "the sandbox did not answer in ", limit / 1s, " s");
  }
}

}  // namespace

Task<> Sandbox::greet() { return start_up(link_.greet()); }

Task<> Sandbox::prepare(wire::Limits limits, wire::Prepare interpreter) {
  co_await start_up(command(limits));
  co_await start_up(command(interpreter));
}

Task<image::Files> Sandbox::save() {
  co_await start_up(command(wire::Rest()));
  auto files = co_await within(kStartUpTime, machine_->save());
  if (!files) fail(Fault::BootFailed, "the VM was not saved in time; try again, or use --cold");
  co_return std::move(*files);
}

Task<> Sandbox::run(const Request& request, wire::ArchiveWriter uploads, Streams& streams,
                    Result& result) {
  const auto measure = [&result](const backend::Machine* machine) {
    result.host = machine->usage();
  };
  const std::unique_ptr<const backend::Machine, decltype(measure)> at_the_end(machine_.get(),
                                                                              measure);
  co_await converse(serve(request, std::move(uploads), streams, result), Fault::GuestFailure);
}

Task<> Sandbox::command(wire::Order order) {
  link_.send(order);
  co_await link_.expect<wire::Done>();
}

Task<> Sandbox::serve(const Request& request, wire::ArchiveWriter uploads, Streams& streams,
                      Result& result) {
  {
    const Stopwatch setting_up(result.timing.setup);
    const wire::Limits limits = limits_of(request);
    if (limits != SizeClass::of(request).limits())
      co_await answered_in(kAnswerTime, command(limits));
    if (!request.files.empty()) co_await upload(link_, request, std::move(uploads));
  }
  const bool in_time = co_await execute(link_, request, streams, result);
  if (!in_time) {
    result.warnings.emplace_back(
        "the sandbox did not stop at the deadline, so it was killed; its last output, its usage "
        "and its files are lost");
  } else if (!request.download.empty()) {
    co_await download(link_, request, streams.downloads(), result.warnings);
  }
}

Task<> Sandbox::start_up(Task<> step) {
  return converse(answered_in(kStartUpTime, std::move(step)), Fault::BootFailed);
}

// Adds what the VMM knows to any failure of the guest.
Task<> Sandbox::converse(Task<> conversation, Fault fault) {
  std::string problem;
  try {
    co_return co_await link_.drive(std::move(conversation));
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure) throw;
    problem = error.what();
  }
  const std::string finding = co_await machine_->autopsy();
  fail(fault, problem, finding.empty() ? "" : cat(" (", finding, ')'),
       fault == Fault::BootFailed ? "; see `cloche doctor`, or try `cloche cache prune --all`"
                                  : "; it was destroyed, and the code may have run");
}

}  // namespace cloche
