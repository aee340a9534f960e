#include "engine/sandbox.h"

#include "base/scope_exit.h"
#include "engine/execution.h"
#include "engine/json.h"
#include "engine/rehearsal.h"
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

Task<bool> execute_and_drain(wire::Link& link, const Request& request, net::Gateway& gateway,
                             Streams& streams, Result& result, Oversight oversight) {
  result.exposed_ports = gateway.ports();
  if (!gateway.ports().empty()) streams.report_ports(cloche::to_json(gateway.ports()));
  const bool in_time = co_await execute(link, request, streams, result, std::move(oversight));
  if (in_time) co_await gateway.drain();
  co_return in_time;
}

}  // namespace

void note_denials(net::Gateway& gateway, Result& result) {
  bool is_complete = true;
  result.denied = gateway.take_denials(is_complete);
  if (!is_complete) result.warnings.emplace_back("denied is incomplete: there were too many");
}

Task<> Sandbox::greet(bool is_copy) {
  greeted_ = Clock::now();
  date_given_ = std::chrono::system_clock::now();
  co_await start_up(link_.greet(is_copy));
  if (cpu_before_ > 0s) cpu_before_ = machine_->usage().cpu;
}

bool Sandbox::is_fresh(Duration age) const {
  const Duration elapsed = Clock::now() - greeted_;
  return elapsed < age && abs(std::chrono::system_clock::now() - date_given_ - elapsed) < 100ms;
}

jail::HostUsage Sandbox::usage() const {
  jail::HostUsage usage = machine_ ? machine_->usage() : jail::HostUsage();
  usage.cpu += cpu_of_earlier_machines_;
  return usage;
}

uint64_t Sandbox::room_for_uploads() const {
  constexpr uint64_t kSpareKb = 8 * kKiB;  // For the transfer itself.
  if (!hardware_->backend->capabilities().files_in_memory) return UINT64_MAX;
  const uint64_t whole_kb = hardware_->size.memory_mb * kKiB;
  return (whole_kb - std::min(whole_kb, machine_->memory_kb() + kSpareKb)) * kKiB;
}

Task<> Sandbox::attach(wire::Registry registry) {
  return start_up(link_.command(wire::Attach{registry}));
}

Task<> Sandbox::prepare(wire::Limits limits, wire::Prepare interpreter) {
  co_await start_up(link_.command(limits));
  co_await start_up(link_.command(interpreter));
}

Task<std::string> Sandbox::preload(wire::Preload order) {
  std::string objection;
  co_await start_up(assign(objection, link_.preload(std::move(order))));
  co_return objection;
}

Task<> Sandbox::rehearse(Language language, bool is_quiet) {
  using backend::Rehearsal;
  const Rehearsal wanted = hardware_->backend->capabilities().rehearsal;
  if (imports) {
    const std::string objection = co_await preload(imports.order());
    if (!objection.empty()) fail(Fault::BootFailed, printable(objection));
  } else if (wanted == Rehearsal::Always || (wanted == Rehearsal::WhenQuiet && is_quiet)) {
    co_await start_up(run_rehearsal(link_, language));
    const wire::Prepare interpreter{.language = language};
    co_await start_up(link_.command(interpreter));
  }
  cpu_before_ = machine_->usage().cpu;
  co_await greet();
}

Task<> Sandbox::settle() { return start_up(link_.command(wire::Rest{.settles = true})); }

Task<image::Files> Sandbox::save() {
  co_await settle();
  auto files = co_await within(kStartUpTime, machine_->save());
  if (!files)
    fail(Fault::BootFailed, "the sandbox was not saved in time; try again, or use --cold");
  co_return std::move(*files);
}

Task<image::Files> Sandbox::save_copy(const image::Store& store) {
  co_await settle();
  co_return co_await copy(store, store.spare_bytes() / 2);
}

Task<> Sandbox::rest() { return answered_in(kAnswerTime, link_.rest(wire::Rest())); }

Task<image::Files> Sandbox::copy(const image::Store& store, uint64_t most_bytes) {
  const auto machine = machine_;
  co_return co_await machine->copy(store, most_bytes);
}

std::shared_ptr<backend::Machine> Sandbox::exchange(std::unique_ptr<backend::Machine> machine,
                                                    std::shared_ptr<const void> origin) {
  link_.attach(-1);
  cpu_of_earlier_machines_ = usage().cpu;
  origin_ = std::move(origin);
  return std::exchange(machine_, std::move(machine));
}

Task<> Sandbox::carry_on(bool is_copy) {
  link_.attach(machine_->channel());
  return answered_in(kStartUpTime, link_.greet(is_copy));
}

Task<> Sandbox::end() {
  is_ending_ = true;
  if (machine_) co_await machine_->end();
  origin_.reset();
}

Task<> Sandbox::run(const Request& request, wire::ArchiveWriter uploads, net::Gateway* gateway,
                    Streams& streams, Result& result) {
  const ScopeExit measure([&] {
    result.host = machine_->usage();
    result.host.cpu -= std::min(result.host.cpu, cpu_before_);
    if (gateway == nullptr) return;
    note_denials(*gateway, result);
    for (const int64_t port : gateway->exposed().silent_ports())
      result.warnings.push_back(
          cat("port ", port, " had a client, but the code never listened on it"));
  });
  try {
    co_await converse(serve(request, std::move(uploads), gateway, streams, result),
                      Fault::GuestFailure);
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure || !machine_->ran_out_of_memory()) throw;
    conclude({.ending = wire::Ending::OutOfMemory, .memory_peak_kb = request.memory_mb * kKiB},
             request, result);
    result.warnings.emplace_back(
        "the sandbox was killed as a whole, so its last output, its CPU time and its files are "
        "lost");
  }
}

Task<> Sandbox::configure(const Request& request, const net::Gateway* gateway) {
  const wire::Limits limits = limits_of(request);
  if (limits != hardware_->size.limits()) co_await answered_in(kAnswerTime, link_.command(limits));
  if (const auto order = gateway != nullptr ? gateway->opening() : std::nullopt)
    co_await answered_in(kAnswerTime, link_.command(*order));
}

Task<> Sandbox::open_session(const Request& request, const net::Gateway* gateway,
                             wire::Open order) {
  co_await start_up(configure(request, gateway));
  co_await start_up(link_.command(std::move(order)));
}

Task<> Sandbox::serve(const Request& request, wire::ArchiveWriter uploads, net::Gateway* gateway,
                      Streams& streams, Result& result) {
  {
    const Stopwatch setting_up(result.timing.setup);
    co_await configure(request, gateway);
    if (request.has_uploads() && uploads.content_size() > room_for_uploads()) {
      refuse("the uploads do not fit in memory_mb, which is ", request.memory_mb,
             " and holds this backend's files too; raise that");
    }
    if (request.has_uploads()) co_await upload(link_, request, std::move(uploads));
  }
  const Oversight oversight{.host_cpu = [this] { return usage().cpu; }, .cpu_wait = &cpu_wait};
  bool in_time = false;
  if (gateway == nullptr) {
    in_time = co_await execute(link_, request, streams, result, oversight);
  } else {
    co_await either(
        assign(in_time, execute_and_drain(link_, request, *gateway, streams, result, oversight)),
        gateway->serve(link_));
  }
  if (!in_time) {
    result.warnings.emplace_back(
        "the sandbox did not stop at the deadline, so it was killed; its last output, its usage "
        "and its files are lost");
  } else if (!request.download.empty()) {
    co_await download(link_, request, streams, result.warnings);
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
  std::string finding;
  // A session may be putting another in its place.
  if (const auto machine = machine_) finding = co_await machine->autopsy();
  if (problem.ends_with(finding.substr(finding.find(' ') + 1)))
    finding.clear();  // The agent said it twice.
  fail(fault, problem, finding.empty() ? "" : cat(" (", finding, ')'),
       fault == Fault::BootFailed ? "; see `cloche doctor`, or try `cloche cache prune --all`"
                                  : "; it was destroyed, and the code may have run");
}

}  // namespace cloche
