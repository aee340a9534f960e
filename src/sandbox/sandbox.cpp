#include "sandbox/sandbox.h"

#include "api/json/results.h"
#include "api/uploads.h"
#include "backend/size_class.h"
#include "base/scope_exit.h"
#include "image/library.h"
#include "sandbox/transfer.h"
#include "sandbox/warm_up.h"

namespace cloche {
namespace {

constexpr Duration kStartUpTime = 3min;  // An emulated boot on a crowded host can be very slow.
constexpr Duration kAnswerTime = 30s;
constexpr int kMostSaves = 6;

Task<> answered_in(Duration limit, Task<> task) {
  const bool answered = co_await within(limit, std::move(task));
  if (!answered) {
    fail(Fault::GuestFailure, "the sandbox did not answer in ", limit / 1s, " s");
  }
}

Task<bool> with_ports(Task<bool> execution, net::Gateway& gateway, Streams& streams,
                      Result& result) {
  result.exposed_ports = gateway.ports();
  if (!gateway.ports().empty()) streams.report_ports(cloche::to_json(gateway.ports()));
  const bool in_time = co_await std::move(execution);
  if (in_time) co_await gateway.drain();
  co_return in_time;
}

}  // namespace

void note_denials(net::Gateway& gateway, Result& result) {
  bool is_complete = true;
  result.denied = gateway.take_denials(is_complete);
  if (!is_complete)
    result.warn(WarningCode::DeniedIncomplete, "denied is incomplete: there were too many");
}

Task<> Sandbox::handshake(bool is_copy) {
  handshake_time_ = Clock::now();
  date_given_ = std::chrono::system_clock::now();
  co_await start_up(link_.handshake(is_copy));
  if (is_warmed_up_) cpu_before_ = machine_->cpu_time();
}

bool Sandbox::is_fresh(Duration age) const {
  const Duration elapsed = Clock::now() - handshake_time_;
  return elapsed < age && abs(std::chrono::system_clock::now() - date_given_ - elapsed) < 100ms;
}

Duration Sandbox::cpu_time() const {
  return cpu_of_earlier_machines_ + (machine_ ? machine_->cpu_time() : 0s);
}

void Sandbox::record_usage(Duration cpu_before, Result& result) const {
  result.host_cpu = std::max<Duration>(cpu_time() - cpu_before, 0s);
  result.host_memory_peak_kb = machine_ ? machine_->memory_peak_kb() : 0;
}

uint64_t Sandbox::room_for_uploads() const {
  constexpr uint64_t kSpareKb = 8 * kKiB;  // For the transfer itself.
  if (!machine_ || !hardware_->backend->capabilities().files_in_memory) return UINT64_MAX;
  const uint64_t whole_kb = hardware_->size.memory_mb * kKiB;
  return (whole_kb - std::min(whole_kb, machine_->memory_kb() + kSpareKb)) * kKiB;
}

Task<> Sandbox::mount(bool root) { return start_up(link_.command(wire::Mount{root})); }

Task<> Sandbox::apply_changes() {
  try {
    const int changes = hardware_->image.file(image::kChanges);
    co_await drive_link(send_saved_files(link_, changes), Fault::BootFailed);
  } catch (const Error& error) {
    if (error.fault() != Fault::FileError) throw;
    refuse("the image's changes could not be applied: ", error.what(),
           error.system_error() == ENOSPC ? "; raise disk_mb" : "");
  }
}

Task<> Sandbox::attach(wire::Registry registry) {
  return start_up(link_.command(wire::Attach{registry}));
}

Task<> Sandbox::prepare(wire::Limits limits, wire::Prepare interpreter) {
  co_await start_up(link_.command(limits));
  if (image::has_changes(hardware_->image)) co_await apply_changes();
  co_await start_up(link_.command(interpreter));
}

Task<std::string> Sandbox::preload(wire::Preload message) {
  wire::Preloaded reply;
  co_await start_up(assign(reply, link_.ask<wire::Preloaded>(std::move(message))));
  co_return reply.side_effect;
}

Task<> Sandbox::warm_up(Language language, bool is_quiet) {
  using backend::WarmUp;
  const WarmUp wanted = hardware_->backend->capabilities().warm_up;
  if (imports) {
    const std::string side_effect = co_await preload(imports.message());
    if (!side_effect.empty()) fail(Fault::BootFailed, printable(side_effect));
  } else if (wanted == WarmUp::Always || (wanted == WarmUp::WhenQuiet && is_quiet)) {
    co_await start_up(run_warm_up(link_, language));
    const wire::Prepare interpreter{.language = language};
    co_await start_up(link_.command(interpreter));
  }
  is_warmed_up_ = true;
  co_await handshake();
}

Task<> Sandbox::quiesce_for_snapshot() {
  return start_up(link_.command(wire::Quiesce{.awaits_idle_kernel = true}));
}

Task<store::Files> Sandbox::save() {
  co_await quiesce_for_snapshot();
  auto files = co_await within(kStartUpTime, machine_->save());
  if (!files)
    fail(Fault::BootFailed, "the sandbox was not saved in time; try again, or use --cold");
  co_return std::move(*files);
}

Task<store::Files> Sandbox::save_copy(const store::Store& store) {
  co_await quiesce_for_snapshot();
  co_return co_await machine_->copy(store, store.spare_bytes() / 2);
}

Task<> Sandbox::quiesce() { return answered_in(kAnswerTime, link_.quiesce(wire::Quiesce())); }

Task<store::Files> Sandbox::copy(const store::Store& store, uint64_t most_bytes) {
  const auto machine = machine_;
  for (int tries = 0; tries < kMostSaves; ++tries) {
    store::Files files = co_await machine->copy(store, most_bytes);
    bool is_spoilt = false;
    if (!hardware_->backend->capabilities().restores_handshakes)
      co_await answered_in(kAnswerTime,
                           assign(is_spoilt, link_.was_connecting(machine->channel())));
    if (!is_spoilt) co_return files;
  }
  throw Error(Fault::Busy,
              "the session was not saved: its code keeps opening connections, and a runsc from "
              "before 2025 cannot restore one that is half open; stop that code, or upgrade runsc",
              1);
}

std::shared_ptr<backend::Machine> Sandbox::exchange(std::shared_ptr<backend::Machine> machine,
                                                    std::shared_ptr<const void> origin) {
  link_.attach(-1);
  cpu_of_earlier_machines_ = cpu_time();
  origin_ = std::move(origin);
  return std::exchange(machine_, std::move(machine));
}

Task<> Sandbox::resume(bool is_copy) {
  link_.attach(machine_->channel());
  return answered_in(kStartUpTime, link_.handshake(is_copy));
}

Task<> Sandbox::end() {
  is_ending_ = true;
  if (machine_) co_await machine_->end();
  clean_up_off_thread([machine = std::move(machine_)] {});  // It has files to close.
  origin_.reset();
}

Task<> Sandbox::run(const RunSpec& run, wire::ArchiveWriter uploads, net::Gateway* gateway,
                    Streams& streams, Result& result) {
  const ScopeExit measure([&] {
    record_usage(cpu_before_, result);
    if (gateway == nullptr) return;
    note_denials(*gateway, result);
    for (const int64_t port : gateway->exposed().silent_ports())
      result.warn(WarningCode::PortUnused, "port ", port,
                  " had a client, but the code never listened on it");
  });
  try {
    co_await drive_link(serve(run, std::move(uploads), gateway, streams, result),
                        Fault::GuestFailure);
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure || !machine_->ran_out_of_memory()) throw;
    const int64_t memory_mb = run.sandbox.memory_mb;
    record_exit({.ending = wire::Ending::OutOfMemory, .memory_peak_kb = memory_mb * kKiB}, run.exec,
                memory_mb, result);
    result.warn(WarningCode::SandboxKilled,
                "the sandbox was killed as a whole, so its last output, its CPU time and its files "
                "are lost");
  }
}

Task<wire::Folders> Sandbox::configure(const SandboxSpec& spec, const net::Gateway* gateway) {
  const wire::Limits limits = limits_of(spec);
  if (limits != hardware_->size.limits()) co_await answered_in(kAnswerTime, link_.command(limits));
  if (const auto message = gateway != nullptr ? gateway->opening() : std::nullopt)
    link_.send(*message);
  wire::Entered entered;
  if (spec.root || !spec.cwd.empty()) {
    const wire::Enter message{spec.user, spec.cwd};
    co_await answered_in(kAnswerTime, assign(entered, link_.ask<wire::Entered>(message)));
  }
  if (!entered.refusal.empty()) refuse(printable(entered.refusal, kKiB));
  if (!entered.folders.cwd.starts_with('/') || !entered.folders.home.starts_with('/'))
    wire::violation("a folder that is not absolute");
  co_return entered.folders;
}

Task<wire::Folders> Sandbox::open_session(const SessionSpec& session, const net::Gateway* gateway) {
  const SandboxSpec& spec = session.sandbox;
  wire::Open message{.language = spec.language, .env = environment_of(session.exec)};
  for (const auto& [name, signature, description] : session.tools)
    message.tools += cat(name, '\0', signature, '\0', description, '\0');
  wire::Folders folders;
  co_await start_up(assign(folders, configure(spec, gateway)));
  co_await start_up(link_.command(std::move(message)));
  co_return folders;
}

Task<bool> Sandbox::run_program(const SandboxSpec& spec, const ExecSpec& exec, Streams& streams,
                                Result& result) {
  const Duration cpu_before = cpu_time();
  const Supervision supervision{.memory_mb = spec.memory_mb,
                                .host_cpu = [&] { return cpu_time() - cpu_before; },
                                .cpu_wait = &cpu_wait};
  co_return co_await execute(link_, spec.language, exec, streams, result, supervision);
}

Task<bool> Sandbox::run_cases(const SandboxSpec& spec, Streams& streams, Result& whole) {
  Cases& cases = *streams.cases();
  while (const ExecSpec* exec = cases.begin_case()) {
    Result result{.out = Capture(exec->max_stdout()), .err = Capture(exec->max_stderr())};
    const bool in_time = co_await run_program(spec, *exec, streams, result);
    whole.timing.execute += result.timing.execute;
    whole.cpu += result.cpu;
    whole.memory_peak_kb = std::max(whole.memory_peak_kb, result.memory_peak_kb);
    cases.end_case(result);
    if (!in_time) co_return false;
  }
  co_return true;
}

Task<> Sandbox::serve(const RunSpec& run, wire::ArchiveWriter uploads, net::Gateway* gateway,
                      Streams& streams, Result& result) {
  wire::Folders folders;
  {
    const Stopwatch setting_up(result.timing.setup);
    folders = co_await configure(run.sandbox, gateway);
    if (folders != wire::Folders()) uploads = gather_uploads(run, folders);
    const uint64_t size = uploads.content_size() * (streams.cases() != nullptr ? 2 : 1);
    if (run.files.has_uploads() && size > room_for_uploads()) {
      refuse("the uploads do not fit in memory_mb, which is ", run.sandbox.memory_mb,
             " and holds this backend's files too; raise that");
    }
    if (streams.cases() != nullptr && size > run.sandbox.disk_mb * kMiB)
      refuse("a submission's files are kept twice, and that is more than disk_mb; raise that");
    if (run.files.has_uploads()) co_await upload(link_, run, std::move(uploads));
  }
  auto execution = streams.cases() != nullptr ? run_cases(run.sandbox, streams, result)
                                              : run_program(run.sandbox, run.exec, streams, result);
  bool in_time = false;
  if (gateway == nullptr) {
    in_time = co_await std::move(execution);
  } else {
    co_await either(assign(in_time, with_ports(std::move(execution), *gateway, streams, result)),
                    gateway->serve(link_));
  }
  if (!in_time) {
    result.warn(
        WarningCode::SandboxKilled,
        "the sandbox did not stop at the deadline, so it was killed; its last output, its usage "
        "and its files are lost");
  } else if (!run.files.downloads.empty()) {
    co_await download(link_, run, folders, streams, result.warnings);
  }
}

Task<> Sandbox::start_up(Task<> step) {
  return drive_link(answered_in(kStartUpTime, std::move(step)), Fault::BootFailed);
}

// Adds what the VMM knows to any failure of the guest.
Task<> Sandbox::drive_link(Task<> conversation, Fault fault) {
  std::string problem;
  try {
    co_return co_await link_.drive(std::move(conversation));
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure) throw;
    problem = error.what();
  }
  std::string finding;
  // Keep a reference, because a session may be replacing the machine meanwhile.
  if (const auto machine = machine_) finding = co_await machine->diagnose();
  // The agent also says it on the console, where the kernel may add to the line.
  const std::string cause = problem.substr(problem.find(": ") + 1);
  if (finding.find(cause) != std::string::npos) finding.clear();
  fail(fault, problem, finding.empty() ? "" : cat(" (", finding, ')'),
       fault == Fault::BootFailed ? "; see `cloche doctor`, or try `cloche cache prune --all`"
                                  : "; it was destroyed, and the code may have run");
}

}  // namespace cloche
