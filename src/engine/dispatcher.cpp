#include "engine/dispatcher.h"

#include <cmath>

#include "base/scope_exit.h"
#include "jail/capacity.h"

namespace cloche {
namespace {

// Starting a VM costs the same CPU however little the code is then given.
constexpr int64_t kLeastMillicpus = 250;
constexpr int64_t kOverheadMb = 192;  // The guest's kernel and agent, and the VMM.

Admission::Limits limits_for(const Config::Service& service) {
  const jail::Capacity host = jail::host_capacity();
  const int64_t cpus = service.capacity > 0 ? service.capacity : host.cpus;
  // The rest is for the pool, the page cache and the host's other work.
  const int64_t memory_mb =
      service.capacity_memory_mb > 0 ? service.capacity_memory_mb : host.memory_mb * 3 / 4;
  return {.capacity = {.millicpus = cpus * 1000, .memory_mb = memory_mb},
          .max_queue = static_cast<size_t>(service.max_queue),
          .longest_wait = service.max_queue_seconds * 1s};
}

Resources demand_of(const Request& request) {
  return {.millicpus = std::max<int64_t>(std::lround(request.cpus * 1000), kLeastMillicpus),
          .memory_mb = request.memory_mb + kOverheadMb,
          .time = from_seconds(request.timeout)};
}

Task<> tear_down(std::unique_ptr<Sandbox> sandbox,
                 [[maybe_unused]] std::unique_ptr<Admission::Ticket> held_until_the_end) {
  co_await sandbox->end();
}

}  // namespace

Dispatcher::Dispatcher(Engine& engine, const Config& config, Progress progress)
    : engine_(engine),
      progress_(std::move(progress)),
      usual_(default_request(config.ceilings)),
      vault_(engine.library().cache()),
      pool_(engine, config.service, progress_),
      admission_(limits_for(config.service),
                 [this] { pool_.set_idle_millicpus(admission_.idle_millicpus()); }) {
  pool_.set_idle_millicpus(admission_.idle_millicpus());
  const auto& languages = config.service.pool_languages;
  for (const Language language : languages) {
    usual_.language = language;
    pool_.pin(usual_);
  }
  if (!languages.empty()) usual_.language = languages.front();
}

Task<> Dispatcher::maintain() {
  return both(both(teardowns_.run(), vault_.maintain()), prove_host());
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
  engine_.backend_for(request);
  auto ticket = admission_.enqueue(tenant, demand_of(request));
  if (!ticket->is_admitted()) co_await either(ticket->wait_for_turn(), stop.wait());

  Handover handover{.owner = tenant.name};
  handover.take_ready = [&](const Imports& imports) { return pool_.take(request, imports); };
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
  engine_.backend_for(request);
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
  auto ticket = admission_.enqueue(tenant, demand_of(request));
  co_await ticket->wait_for_turn();
  co_return ticket;
}

Task<std::unique_ptr<backend::Machine>> Dispatcher::restore(const SavedVm& saved) {
  const Hardware& hardware = *saved.hardware;
  return hardware.backend->restore(hardware.media(), hardware.size.shape(), saved.files);
}

Task<std::unique_ptr<Admission::Ticket>> Dispatcher::take_turn(const Request& request,
                                                               const Tenant& tenant) {
  Resources demand = demand_of(request);
  demand.memory_mb = 0;
  auto ticket = admission_.enqueue(tenant, demand);
  if (!ticket->is_admitted()) co_await ticket->wait_for_turn();
  co_return ticket;
}

}  // namespace cloche
