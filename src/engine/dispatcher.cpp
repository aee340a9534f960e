#include "engine/dispatcher.h"

#include <cmath>

#include "base/scope_exit.h"
#include "jail/capacity.h"

namespace cloche {
namespace {

// Starting a VM costs the same CPU however little the code is then given.
constexpr int64_t kLeastMillicpus = 250;
constexpr int64_t kOverheadMb = 192;  // The guest's kernel and agent, and the VMM.
// For logs, the cache's own files, and what sandboxes write between two samples.
constexpr int64_t kDiskMarginMb = 128;
constexpr int64_t kUsualInstallMb = 1024;  // Of disk.
constexpr Duration kTimeToMakeRoom = 5s;

Admission::Limits limits_for(const Config::Service& service, const image::Store& cache,
                             bool is_shared) {
  const jail::Capacity host = jail::host_capacity();
  const int64_t cpus = service.capacity > 0 ? service.capacity : host.cpus;
  // The rest is for the pool, the page cache and the host's other work.
  const int64_t memory_mb =
      service.capacity_memory_mb > 0 ? service.capacity_memory_mb : host.memory_mb * 3 / 4;
  return {.capacity = {.millicpus = cpus * 1000, .memory_mb = memory_mb},
          .free_disk_mb =
              [&cache] { return static_cast<int64_t>(cache.free_bytes() / kMiB) - kDiskMarginMb; },
          .max_queue = static_cast<size_t>(service.max_queue),
          .longest_wait = service.max_queue_seconds * 1s,
          .is_shared = is_shared};
}

int64_t millicpus_of(const Request& request) {
  return std::max<int64_t>(std::lround(request.cpus * 1000), kLeastMillicpus);
}

// A file system's own records take a thirty-second more.
int64_t disk_of(const Request& request) { return request.disk_mb + (request.disk_mb / 32) + 1; }

Admission::Demand demand_of(const Request& request, const backend::Backend& backend) {
  return {{.millicpus = millicpus_of(request),
           .memory_mb = request.memory_mb + kOverheadMb,
           .disk_mb = backend.capabilities().files_in_memory ? 0 : disk_of(request)},
          from_seconds(request.timeout)};
}

Task<> tear_down(std::unique_ptr<Sandbox> sandbox,
                 [[maybe_unused]] std::unique_ptr<Admission::Ticket> held_until_the_end) {
  co_await sandbox->end();
}

}  // namespace

Dispatcher::Dispatcher(Engine& engine, const Config& config, bool is_shared, Progress progress)
    : engine_(engine),
      progress_(std::move(progress)),
      usual_(default_request(config.ceilings)),
      pool_(engine, config.service, progress_),
      admission_(limits_for(config.service, engine.library().cache(), is_shared),
                 [this] {
                   pool_.set_idle_millicpus(admission_.idle_millicpus());
                   load_changed_.notify();
                 }),
      vault_(engine.library().cache(), admission_) {
  engine_.library().cache().set_promised_bytes(
      [this] { return admission_.promised_disk_mb() * kMiB; });
  engine_.layers().set_reserve(std::bind_front(&Dispatcher::reserve_for_installer, this));
  pool_.set_idle_millicpus(admission_.idle_millicpus());
  const auto& languages = config.service.pool_languages;
  for (const Language language : languages) {
    usual_.language = language;
    pool_.pin(usual_);
  }
  if (!languages.empty()) usual_.language = languages.front();
}

Dispatcher::~Dispatcher() {
  engine_.library().cache().set_promised_bytes({});
  engine_.layers().set_reserve({});
}

// It works on the CPUs of the run that needs it. Those runs may hold all of the memory, and free
// none until it is done, so one installer goes ahead with whatever is left.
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
  return both(both(teardowns_.run(), vault_.maintain()), both(monitor_.run(), prove_host()));
}

Task<> Dispatcher::make_room_on_disk(const Tenant& tenant, int64_t disk_mb) {
  if (admission_.disk_for(tenant) >= disk_mb) co_return;
  const auto ticket = admission_.enqueue(tenant, {{.disk_mb = disk_mb}});
  try {
    co_await within(kTimeToMakeRoom, ticket->wait_for_turn());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): less may do.
  }
}

void Dispatcher::check_disk_for(const Request& request, size_t count) const {
  const int64_t needed_mb = demand_of(request, engine_.backend_for(request)).resources.disk_mb *
                            static_cast<int64_t>(count);
  if (count == 1 || needed_mb <= admission_.whole_disk_mb()) return;
  throw Error(Fault::Busy,
              cat(count, " sandboxes need ", needed_mb,
                  " MB of the cache's disk; make fewer, lower disk_mb, or make room on it"),
              60);
}

bool Dispatcher::is_disk_full() const {
  const backend::Backend* backend = engine_.backends()->find(usual_);
  return backend != nullptr &&
         admission_.whole_disk_mb() < demand_of(usual_, *backend).resources.disk_mb;
}

// The first sandbox may have to wait for an image, and tells whether this host can run any.
Task<> Dispatcher::prove_host() {
  for (Duration pause = 10s; !is_ready(); pause = std::min<Duration>(2 * pause, 10min)) {
    try {
      const auto sandbox = co_await engine_.start(usual_);
      co_await sandbox->end();
    } catch (const std::exception& failure) {
      if (is_cancellation(failure)) throw;
      obstacle_ = as_error(failure);
      progress_(cat("not ready: ", obstacle_->what()));
    }
    for (Duration left = pause; left > 0s && !is_ready(); left -= 1s) co_await sleep_for(1s);
  }
  co_await pool_.maintain();
}

Task<Result> Dispatcher::run(const Request& request, const Tenant& tenant, Streams& streams,
                             Latch& stop) {
  const auto arrival = Clock::now();
  auto ticket = admission_.enqueue(tenant, demand_of(request, engine_.backend_for(request)));
  if (!ticket->is_admitted()) co_await either(ticket->wait_for_turn(), stop.wait());

  Handover handover{.owner = tenant.name};
  handover.take_ready = [&](const Imports& imports) { return pool_.take(request, imports); };
  const Monitor::Watch watch(monitor_, [&] {
    return Workload{.sandbox = handover.sandbox.get(), .turn = ticket.get(), .runs_code = true};
  });
  const ScopeExit retire([&] {
    ticket->release_cpu();
    if (!handover.sandbox) return;
    teardowns_.start(tear_down(std::move(handover.sandbox), std::move(ticket)));
  });
  Result result = co_await engine_.run(request, streams, stop, arrival, handover);
  if (handover.sandbox && result.start != Start::Pool)
    expect_more(request, handover.sandbox->imports);
  co_return result;
}

void Dispatcher::expect_more(const Request& request, const Imports& imports) {
  try {
    pool_.expect_more(request, imports);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its recipe has gone meanwhile.
  }
}

Task<Dispatcher::Loan> Dispatcher::lend(const Request& request, const Tenant& tenant,
                                        Result& result, Progress progress) {
  Loan loan;
  loan.ticket = co_await reserve(request, tenant);
  loan.gateway = engine_.gateway_for(request);
  if (loan.gateway) result.exposed_ports = loan.gateway->ports();
  const Imports imports = engine_.unless_in_vain(imports_for_session(request), request);
  loan.sandbox = co_await pool_.take(request, imports);
  // A session's own imports take about as long as a restore.
  if (!loan.sandbox && imports) loan.sandbox = co_await pool_.take(request, kNoImports);
  if (loan.sandbox) {
    result.start = Start::Pool;
  } else {
    loan.sandbox = co_await engine_.start_sandbox(request, imports, result, std::move(progress));
  }
  expect_more(request, imports);
  result.isolation = loan.sandbox->hardware()->backend->isolation();
  co_return loan;
}

Task<std::unique_ptr<Admission::Ticket>> Dispatcher::reserve(const Request& request,
                                                             const Tenant& tenant) {
  auto ticket = admission_.enqueue(tenant, demand_of(request, engine_.backend_for(request)));
  co_await ticket->wait_for_turn();
  co_return ticket;
}

Task<std::unique_ptr<backend::Machine>> Dispatcher::restore(const SavedVm& saved) {
  const Hardware& hardware = *saved.hardware;
  return hardware.backend->restore(hardware.media(), hardware.size.shape(), saved.files);
}

Task<std::unique_ptr<Admission::Ticket>> Dispatcher::take_turn(const Request& request,
                                                               const Tenant& tenant,
                                                               int64_t memory_mb) {
  const Admission::Demand demand{
      {millicpus_of(request), memory_mb}, from_seconds(request.timeout), true};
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
