#include "engine/engine.h"

#include "base/codec.h"
#include "engine/advice.h"
#include "engine/policy.h"
#include "engine/transfer.h"

namespace cloche {
namespace {

constexpr uint64_t kLeastFreeSpace = 8 * kMiB;
constexpr Duration kTimeInVain = 1min;

}  // namespace

Engine::Engine(Config config, const Assets& assets, Progress progress)
    : config_(std::move(config)),
      assets_(assets),
      progress_(std::move(progress)),
      helper_(sealed_file("cloche-jail", assets.at("cloche-jail"))),
      library_(config_.images, assets, helper_.get(), progress_) {}

Task<> Engine::open() {
  jail_ = std::make_unique<jail::Jail>(helper_.get(), config_.vmm_user);
  backends_ = std::make_unique<Backends>(
      config_, backend::Host{*jail_, library_.cache(), assets_, progress_});
  co_await backends_->open();
  layers_ = std::make_unique<Layers>(config_, library_,
                                     image::Toolbox(library_, *jail_, assets_, helper_.get()),
                                     std::bind_front(&Engine::run_for_layers, this));
  snapshots_ = std::make_unique<Snapshots>(library_.cache(), std::string(assets_.digest), progress_,
                                           std::bind_front(&Engine::check_before_slow_work, this));
}

Task<Result> Engine::run(const Request& request, Streams& streams, Latch& stop,
                         Clock::time_point arrival, Handover& handover) {
  Result result{
      .id = request.id, .out = Capture(request.max_stdout()), .err = Capture(request.max_stderr())};
  result.timing.queue = Clock::now() - arrival;
  bool finished = false;
  if (!stop.is_set()) {
    finished = co_await race(attempt(request, streams, handover, result), stop.wait());
  }
  if (!finished) result.cancel();
  std::ranges::move(advice_on(request.code, request.language), std::back_inserter(result.warnings));
  result.isolation =
      (handover.sandbox ? *handover.sandbox->hardware()->backend : backend_for(request))
          .isolation();
  result.timing.total = Clock::now() - arrival;
  co_return result;
}

Task<> Engine::attempt(const Request& request, Streams& streams, Handover& handover,
                       Result& result) {
  auto uploads = gather_uploads(request);
  const auto gateway = gateway_for(request);
  auto& sandbox = handover.sandbox;
  const Imports imports = unless_in_vain(imports_for(request, handover.owner), request);
  if (handover.take_ready) {
    const Stopwatch taking(result.timing.boot);
    sandbox = co_await handover.take_ready(imports);
    if (sandbox) result.start = Start::Pool;
  }
  if (!sandbox) sandbox = co_await start_sandbox(request, imports, result, streams.progress());
  co_await sandbox->run(request, std::move(uploads), gateway.get(), streams, result);
  warn_if_disk_is_full(result);
}

// Under gVisor, code sees a full host as errors in its own writes.
void Engine::warn_if_disk_is_full(Result& result) {
  if (library_.cache().free_bytes() >= kLeastFreeSpace) return;
  result.warnings.emplace_back(
      "the host's cache disk is full, so the code's writes may have failed; make room on it");
}

std::unique_ptr<net::Gateway> Engine::gateway_for(const Request& request) const {
  if (request.network.is_closed()) return nullptr;
  return std::make_unique<net::Gateway>(request.network, request.max_connections(),
                                        config_.network);
}

Task<Result> Engine::run_for_layers(const Request& request, Streams& streams) {
  Latch never;
  Handover handover;
  try {
    co_return co_await run(request, streams, never, Clock::now(), handover);
  } catch (const Error& error) {
    // A session would take that fault for its own sandbox's, and end.
    if (error.fault() != Fault::GuestFailure) throw;
    fail(Fault::PackageFailed, "the sandbox that prepares the packages failed (", error.what(),
         "); try again");
  }
}

Task<std::unique_ptr<Sandbox>> Engine::start(const Request& request, const Imports& imports) {
  Result unused;
  co_return co_await start_sandbox(request, imports, unused, progress_);
}

std::string Engine::configuration_of(const Request& request, const Imports& imports) {
  // The name may have come to mean another image since a sandbox was made from it.
  std::string configuration = library_.identity_of(request.image);
  const backend::Backend* backend = backends_->find(request);
  if (backend == nullptr) return "";
  configuration += cat(backend->isolation().backend, name_of(request.language),
                       encode(SizeClass::of(request, *backend)));
  for (const auto& spec : request.specs())
    configuration += cat(request.validate_packages ? '\n' : '\t', spec.text);
  return configuration + imports.identity();
}

Imports Engine::unless_in_vain(Imports imports, const Request& request) {
  if (!imports || !config_.import_ahead || !backend_for(request).capabilities().snapshots)
    return {};
  std::erase_if(in_vain_until_, [](const auto& entry) { return entry.second < Clock::now(); });
  return in_vain_until_.contains(configuration_of(request, imports)) ? Imports()
                                                                     : std::move(imports);
}

// The first try assumes that namespaces work. If they do not, the request is judged again on what
// is left before anything runs.
Task<std::unique_ptr<Sandbox>> Engine::start_sandbox(const Request& request, const Imports& imports,
                                                     Result& result, Progress progress) {
  std::unique_ptr<Sandbox> sandbox;
  try {
    sandbox = co_await try_to_start(request, imports, result, progress);
  } catch (const Error& error) {
    if (error.fault() != Fault::IsolationUnavailable) throw;
  }
  if (!sandbox) {
    co_await jail_->settle();
    sandbox = co_await try_to_start(request, imports, result, progress);
  }
  if (imports.kind != Imports::Kind::Standard && !sandbox->imports)
    in_vain_until_[configuration_of(request, imports)] = Clock::now() + kTimeInVain;
  if (!std::exchange(started_, true)) announce_gaps(sandbox->hardware()->backend->isolation());
  co_return sandbox;
}

Task<std::unique_ptr<Sandbox>> Engine::try_to_start(const Request& request, const Imports& imports,
                                                    Result& result, const Progress& progress) {
  std::optional<Stopwatch> phase(result.timing.setup);
  const auto hardware = std::make_shared<Hardware>();
  backend_for(request);
  const std::function<Task<>()> check = [&] { return check_before_slow_work(request); };
  hardware->image = co_await library_.obtain(request.image, check);
  hardware->backend = co_await backends_->settle(request, hardware->image);
  hardware->registry = request.registry();
  hardware->size = SizeClass::of(request, *hardware->backend);
  if (!request.packages.empty()) {
    co_await layers_->check_names(request);
    hardware->layer = co_await layers_->obtain(request, *hardware, progress, result.warnings);
  }
  phase.emplace(result.timing.boot);
  const bool boots = request.cold || !hardware->backend->capabilities().snapshots;
  if (boots) result.start = Start::Boot;
  auto starting = boots ? Snapshots::boot(hardware, request)
                        : snapshots_->restore(hardware, request, imports, result.start);
  co_return co_await std::move(starting);
}

// A refusal should come before minutes of work, not after.
Task<> Engine::check_before_slow_work(const Request& request) {
  co_await jail_->settle();
  backend_for(request);
}

// Many hosts lack KVM or cgroups for good, so those are news only when they change. A jail without
// namespaces is mentioned every time.
void Engine::announce_gaps(const Isolation& isolation) {
  const auto& gaps = isolation.missing;
  const std::string matter = "gaps of " + isolation.backend;
  std::string all;
  for (const Gap& gap : gaps) all += describe(gap, isolation);
  std::string fallback;
  if (isolation.gap_in(Layer::Kvm) && backends_->falls_back_to_emulation())
    all += fallback =
        "code runs emulated, some twenty times slower: " + backends_->reason_for_default();
  const bool is_news = library_.cache().recall(matter) != all;
  bool shown = true;
  for (const Gap& gap : gaps) {
    if (is_news || gap.layer == Layer::Namespaces) shown = progress_(describe(gap, isolation));
  }
  if (is_news && !fallback.empty()) shown = progress_(fallback);
  if (is_news && shown) library_.cache().remember(matter, all);
}

}  // namespace cloche
