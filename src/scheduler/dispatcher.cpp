#include "scheduler/dispatcher.h"

#include <cmath>

#include "base/scope_exit.h"
#include "jail/capacity.h"

namespace cloche {
namespace {

// Starting a sandbox costs the same CPU however little the code is then given.
constexpr int64_t kLeastMillicpus = 250;
constexpr int64_t kOverheadMb = 192;  // The guest's kernel and agent, and the VMM.
// For logs, the cache's own files, and what sandboxes write between two samples.
constexpr int64_t kDiskMarginMb = 128;
constexpr int64_t kUsualInstallMb = 1024;  // Of disk.
constexpr Duration kTimeToMakeRoom = 5s;

// Bounds on the default pool size. Each sandbox that waits takes some memory.
constexpr int64_t kLeastPool = 2;
constexpr int64_t kMostPool = 16;

int64_t cpus_for(const Config::Service& service) {
  return service.capacity > 0 ? service.capacity : jail::host_capacity().cpus;
}

Admission::Limits limits_for(const Config::Service& service, const store::Store& cache,
                             bool is_shared) {
  const jail::Capacity host = jail::host_capacity();
  // The rest is for the pool, the page cache and the host's other work.
  const int64_t memory_mb =
      service.capacity_memory_mb > 0 ? service.capacity_memory_mb : host.memory_mb * 3 / 4;
  return {.capacity = {.millicpus = cpus_for(service) * 1000, .memory_mb = memory_mb},
          .free_disk_mb =
              [&cache] { return static_cast<int64_t>(cache.free_bytes() / kMiB) - kDiskMarginMb; },
          .max_queue = static_cast<size_t>(service.max_queue),
          .longest_wait = service.max_queue_seconds * 1s,
          .is_shared = is_shared};
}

int64_t millicpus_of(const SandboxSpec& spec) {
  return std::max<int64_t>(std::lround(spec.cpus * 1000), kLeastMillicpus);
}

// The file system's metadata adds 1/32 to the size.
int64_t disk_of(const SandboxSpec& spec) { return spec.disk_mb + (spec.disk_mb / 32) + 1; }

Resources resources_of(const SandboxSpec& spec, const backend::Backend& backend) {
  return {.millicpus = millicpus_of(spec),
          .memory_mb = spec.memory_mb + kOverheadMb,
          .disk_mb = backend.capabilities().files_in_memory ? 0 : disk_of(spec)};
}

Task<> tear_down(std::unique_ptr<Sandbox> sandbox,
                 [[maybe_unused]] std::unique_ptr<Admission::Ticket> held_until_the_end) {
  co_await sandbox->end();
}

}  // namespace

Dispatcher::Dispatcher(Engine& engine, const Config& config, bool is_shared, Progress progress)
    : engine_(engine),
      progress_(std::move(progress)),
      defaults_(default_run(config.ceilings).sandbox),
      pool_(engine, config.service, std::clamp(cpus_for(config.service), kLeastPool, kMostPool),
            progress_),
      admission_(limits_for(config.service, engine.library().cache(), is_shared),
                 [this] {
                   pool_.set_idle_millicpus(admission_.idle_millicpus());
                   load_changed_.notify();
                 }),
      checkpoint_store_(engine.library().cache(), admission_) {
  engine_.library().cache().set_promised_bytes(
      [this] { return admission_.promised_disk_mb() * kMiB; });
  engine_.layers().set_reserve(std::bind_front(&Dispatcher::reserve_for_installer, this));
  pool_.set_idle_millicpus(admission_.idle_millicpus());
  const auto& languages = config.service.pool_languages;
  for (const Language language : languages) {
    defaults_.language = language;
    pool_.pin(defaults_);
  }
  if (!languages.empty()) defaults_.language = languages.front();
}

Dispatcher::~Dispatcher() {
  engine_.library().cache().set_promised_bytes({});
  engine_.layers().set_reserve({});
}

// An installer works on the CPUs of the run that needs it. Such runs may hold all of the memory,
// and free none until it is done, so one installer at a time goes ahead with whatever is left.
Task<std::shared_ptr<void>> Dispatcher::reserve_for_installer(int64_t memory_mb) {
  const Tenant installers{"cloche:installers"};
  co_await make_room_on_disk(installers, kUsualInstallMb);
  co_await load_changed_.until(
      [&] { return installers_ == 0 || admission_.spare_memory_mb() >= memory_mb; });
  const int64_t counted_mb = std::clamp<int64_t>(admission_.spare_memory_mb(), 0, memory_mb);
  auto ticket = admission_.take(installers, {.memory_mb = counted_mb});
  ++installers_;
  const auto release = [this](Admission::Ticket* last) {
    --installers_;
    std::default_delete<Admission::Ticket>()(last);
  };
  co_return std::shared_ptr<Admission::Ticket>(ticket.release(), release);
}

Task<> Dispatcher::maintain() {
  return both(both(teardowns_.run(), checkpoint_store_.maintain()),
              both(monitor_.run(), start_first_sandbox()));
}

Task<> Dispatcher::make_room_on_disk(const Tenant& tenant, int64_t disk_mb) {
  if (admission_.disk_for(tenant) >= disk_mb) co_return;
  const auto ticket = admission_.enqueue(tenant, {{.disk_mb = disk_mb}});
  try {
    co_await within(kTimeToMakeRoom, ticket->wait_for_turn());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): less may do.
  }
}

void Dispatcher::check_disk_for(const SandboxSpec& spec, size_t count) const {
  const int64_t needed_mb =
      resources_of(spec, engine_.backend_for(spec)).disk_mb * static_cast<int64_t>(count);
  if (count == 1 || needed_mb <= admission_.whole_disk_mb()) return;
  throw Error(Fault::Busy,
              cat(count, " sandboxes need ", needed_mb,
                  " MB of the cache's disk; make fewer, lower disk_mb, or make room on it"),
              60);
}

bool Dispatcher::is_disk_full() const {
  const backend::Backend* backend = engine_.backends()->find(defaults_);
  return backend != nullptr &&
         admission_.whole_disk_mb() < resources_of(defaults_, *backend).disk_mb;
}

// The first sandbox may have to wait for an image, and tells whether this host can run any.
Task<> Dispatcher::start_first_sandbox() {
  for (Duration pause = 10s; !is_ready(); pause = std::min<Duration>(2 * pause, 10min)) {
    try {
      const auto sandbox = co_await engine_.start(defaults_);
      co_await sandbox->end();
    } catch (const std::exception& failure) {
      obstacle_ = as_error(failure);
      progress_(cat("not ready: ", obstacle_->what()));
    }
    for (Duration left = pause; left > 0s && !is_ready(); left -= 1s) co_await sleep_for(1s);
  }
  co_await pool_.maintain();
}

Task<Result> Dispatcher::run(const RunSpec& run, const Tenant& tenant, Streams& streams,
                             Latch& stop) {
  const auto arrival = Clock::now();
  const SandboxSpec& spec = run.sandbox;
  auto ticket = enqueue(spec, run.exec, tenant);
  if (!ticket->is_admitted()) co_await either(ticket->wait_for_turn(), stop.wait());

  SandboxSlot slot{.owner = tenant.name};
  slot.take_ready = [&](const Imports& imports) { return pool_.take(spec, imports); };
  const Monitor::Watch watch(monitor_, [&] {
    return Workload{.sandbox = slot.sandbox.get(), .turn = ticket.get(), .runs_code = true};
  });
  const ScopeExit tear_down_later([&] {
    ticket->release_cpu();
    if (!slot.sandbox) return;
    teardowns_.start(tear_down(std::move(slot.sandbox), std::move(ticket)));
  });
  Result result = co_await engine_.run(run, streams, stop, arrival, slot);
  if (slot.sandbox && result.start != Start::Pool) expect_more(spec, slot.sandbox->imports);
  co_return result;
}

std::unique_ptr<Admission::Ticket> Dispatcher::enqueue(const SandboxSpec& spec,
                                                       const ExecSpec& exec, const Tenant& tenant) {
  return admission_.enqueue(
      tenant, {resources_of(spec, engine_.backend_for(spec)), from_seconds(exec.timeout)});
}

void Dispatcher::expect_more(const SandboxSpec& spec, const Imports& imports) {
  try {
    pool_.expect_more(spec, imports);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its recipe has gone meanwhile.
  }
}

Task<Dispatcher::Lease> Dispatcher::lease(const SessionSpec& session, const Tenant& tenant,
                                          Result& result, Progress progress) {
  const SandboxSpec& spec = session.sandbox;
  Lease lease;
  lease.ticket = co_await reserve(session, tenant);
  lease.gateway = co_await engine_.gateway_for(spec);
  result.exposed_ports = lease.gateway->ports();
  const Imports imports =
      engine_.skip_if_failed_recently(imports_for_session(spec, session.exec), spec);
  lease.sandbox = co_await pool_.take(spec, imports);
  // A session's own imports take about as long as a restore.
  if (!lease.sandbox && imports) lease.sandbox = co_await pool_.take(spec, kNoImports);
  if (lease.sandbox) {
    result.start = Start::Pool;
  } else {
    lease.sandbox = co_await engine_.start(spec, imports, result, std::move(progress));
  }
  expect_more(spec, imports);
  result.isolation = lease.sandbox->hardware()->backend->isolation();
  co_return lease;
}

Task<std::unique_ptr<Admission::Ticket>> Dispatcher::reserve(const SessionSpec& session,
                                                             const Tenant& tenant) {
  auto ticket = enqueue(session.sandbox, session.exec, tenant);
  co_await ticket->wait_for_turn();
  co_return ticket;
}

Task<std::unique_ptr<Admission::Ticket>> Dispatcher::take_turn(const SandboxSpec& spec,
                                                               const ExecSpec& exec,
                                                               const Tenant& tenant,
                                                               int64_t memory_mb) {
  const Admission::Demand demand{{millicpus_of(spec), memory_mb}, from_seconds(exec.timeout), true};
  auto ticket = admission_.enqueue(tenant, demand);
  if (!ticket->is_admitted()) co_await ticket->wait_for_turn();
  co_return ticket;
}

Task<std::unique_ptr<Admission::Ticket>> Dispatcher::reserve_memory(const Tenant& tenant,
                                                                    int64_t memory_mb) {
  const Resources memory{.memory_mb = memory_mb};
  if (memory_mb <= std::max(admission_.spare_memory_mb(), kOverheadMb))
    co_return admission_.take(tenant, memory);
  auto ticket = admission_.enqueue(tenant, {.resources = memory, .is_turn = true});
  co_await ticket->wait_for_turn();
  co_return ticket;
}

}  // namespace cloche
