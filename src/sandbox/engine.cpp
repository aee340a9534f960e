#include "sandbox/engine.h"

#include "api/advice.h"
#include "api/uploads.h"
#include "backend/capability_check.h"
#include "base/codec.h"
#include "sandbox/offline_installs.h"

namespace cloche {
namespace {

constexpr uint64_t kLeastFreeSpace = 8 * kMiB;
constexpr Duration kRetryImportsAfter = 1min;

}  // namespace

Engine::Engine(Config config, const Assets& assets, Progress progress)
    : config_(std::move(config)),
      assets_(assets),
      progress_(std::move(progress)),
      helper_(sealed_file("cloche-jail", assets.at("cloche-jail"))),
      library_(config_.images, assets, helper_.get(), progress_) {}

Task<> Engine::open(OpenBackend open_one) {
  jail_ = std::make_unique<jail::Jail>(helper_.get(), config_.vmm_user);
  backends_ = std::make_unique<BackendSelector>(
      config_, backend::Host{*jail_, library_.cache(), assets_, progress_});
  co_await backends_->open(open_one);
  layers_ = std::make_unique<PackageLayers>(config_, library_,
                                            Installer(library_, *jail_, assets_, helper_.get()),
                                            std::bind_front(&Engine::run_for_layers, this));
  importer_ = std::make_unique<ImageImporter>(library_,
                                              Installer(library_, *jail_, assets_, helper_.get()));
  proxy_settings_ = std::make_unique<ProxySettingsSource>(
      config_.network, Installer(library_, *jail_, assets_, helper_.get()), progress_);
  snapshots_ = std::make_unique<Snapshots>(library_.cache(), std::string(assets_.digest), progress_,
                                           std::bind_front(&Engine::check_before_slow_work, this));
}

Task<Result> Engine::run(const RunSpec& run, Streams& streams, Latch& stop,
                         Clock::time_point arrival, SandboxSlot& slot) {
  const ExecSpec& exec = run.exec;
  Result result{
      .id = exec.id, .out = Capture(exec.max_stdout()), .err = Capture(exec.max_stderr())};
  result.timing.queue = Clock::now() - arrival;
  bool finished = false;
  if (!stop.is_set()) finished = co_await race(attempt(run, streams, slot, result), stop.wait());
  if (!finished) result.cancel();
  std::ranges::move(advice_on(exec.code, run.sandbox.language),
                    std::back_inserter(result.warnings));
  result.isolation =
      (slot.sandbox ? *slot.sandbox->hardware()->backend : backend_for(run.sandbox)).isolation();
  result.timing.total = Clock::now() - arrival;
  co_return result;
}

Task<> Engine::attempt(const RunSpec& run, Streams& streams, SandboxSlot& slot, Result& result) {
  auto uploads = gather_uploads(run);
  std::unique_ptr<net::Gateway> gateway;
  if (!run.sandbox.network.is_closed()) {
    const Stopwatch setting_up(result.timing.setup);
    gateway = co_await gateway_for(run.sandbox);
  }
  auto& sandbox = slot.sandbox;
  const Imports imports = skip_if_failed_recently(imports_for(run, slot.owner), run.sandbox);
  if (slot.take_ready) {
    const Stopwatch taking(result.timing.boot);
    sandbox = co_await slot.take_ready(imports);
    if (sandbox) result.start = Start::Pool;
  }
  if (!sandbox) sandbox = co_await start(run.sandbox, imports, result, streams.progress());
  co_await sandbox->run(run, std::move(uploads), gateway.get(), streams, result);
  warn_if_disk_is_full(result);
  warn_of_offline_install(run.sandbox.network, result);
}

// Under gVisor, code sees a full host as errors in its own writes.
void Engine::warn_if_disk_is_full(Result& result) {
  if (library_.cache().free_bytes() >= kLeastFreeSpace) return;
  result.warn(
      WarningCode::DiskFull,
      "the host's cache disk is full, so the code's writes may have failed; make room on it");
}

Task<std::unique_ptr<net::Gateway>> Engine::gateway_for(const SandboxSpec& spec) {
  net::ProxySettings proxy = co_await proxy_settings_->obtain(spec.network);
  co_return std::make_unique<net::Gateway>(spec.network, spec.max_connections(), config_.network,
                                           std::move(proxy));
}

Task<Result> Engine::run_for_layers(const RunSpec& script, Streams& streams) {
  Latch never;
  SandboxSlot slot;
  try {
    co_return co_await run(script, streams, never, Clock::now(), slot);
  } catch (const Error& error) {
    // A session would mistake GuestFailure for a failure of its own sandbox, and would end.
    if (error.fault() != Fault::GuestFailure) throw;
    fail(Fault::PackageFailed, "the sandbox that prepares the packages failed (", error.what(),
         "); try again");
  }
}

Task<std::unique_ptr<Sandbox>> Engine::start(const SandboxSpec& spec, const Imports& imports) {
  Result unused;
  co_return co_await start(spec, imports, unused, progress_);
}

std::string Engine::key_of(const SandboxSpec& spec, const Imports& imports) {
  // The name may have come to mean another image since a sandbox was made from it.
  std::string key = library_.identity_of(spec.image);
  const backend::Backend* backend = backends_->find(spec);
  if (backend == nullptr) return "";
  key += cat(backend->isolation().backend, name_of(spec.language), spec.root ? " root" : "",
             encode(SizeClass::of(spec, *backend)));
  for (const auto& package : spec.parsed_packages())
    key += cat(spec.validate_packages ? '\n' : '\t', package.text);
  return key + imports.identity();
}

Imports Engine::skip_if_failed_recently(Imports imports, const SandboxSpec& spec) {
  if (!imports || !config_.import_ahead || !backend_for(spec).capabilities().snapshots) return {};
  std::erase_if(failed_imports_, [](const auto& entry) { return entry.second < Clock::now(); });
  return failed_imports_.contains(key_of(spec, imports)) ? Imports() : std::move(imports);
}

// The first try assumes that namespaces work. If they do not, the request is checked again against
// what is left before anything runs.
Task<std::unique_ptr<Sandbox>> Engine::start(const SandboxSpec& spec, const Imports& imports,
                                             Result& result, Progress progress) {
  std::unique_ptr<Sandbox> sandbox;
  try {
    sandbox = co_await try_to_start(spec, imports, result, progress);
  } catch (const Error& error) {
    if (error.fault() != Fault::IsolationUnavailable) throw;
  }
  if (!sandbox) {
    co_await jail_->probe_namespaces();
    sandbox = co_await try_to_start(spec, imports, result, progress);
  }
  if (imports.kind != Imports::Kind::Standard && !sandbox->imports)
    failed_imports_[key_of(spec, imports)] = Clock::now() + kRetryImportsAfter;
  if (!std::exchange(started_, true))
    announce_missing_layers(sandbox->hardware()->backend->isolation());
  co_return sandbox;
}

Task<std::unique_ptr<Sandbox>> Engine::try_to_start(const SandboxSpec& spec, const Imports& imports,
                                                    Result& result, const Progress& progress) {
  std::optional<Stopwatch> phase(result.timing.setup);
  const auto hardware = std::make_shared<Hardware>();
  backend_for(spec);  // It throws now, before the image is built, if no backend can serve the spec.
  const std::function<Task<>()> check = [&] { return check_before_slow_work(spec); };
  hardware->image = co_await library_.obtain(spec.image, check);
  if (image::has_changes(hardware->image) && !spec.root)
    refuse("that image keeps only a session's changes, and so needs a writable system; set root");
  hardware->backend = co_await backends_->choose_after_probe(spec, hardware->image);
  hardware->registry = spec.registry();
  hardware->size = SizeClass::of(spec, *hardware->backend);
  if (!spec.packages.empty()) {
    co_await layers_->check_names(spec);
    hardware->layer = co_await layers_->obtain(spec, *hardware, progress, result.warnings);
  }
  phase.emplace(result.timing.boot);
  co_return co_await start_on(hardware, spec, imports, result.start);
}

Task<SharedHardware> Engine::hardware_for(const SandboxSpec& spec, store::Entry image,
                                          std::optional<store::Entry> layer) {
  co_await check_before_slow_work(spec);
  backend::Backend* backend = co_await backends_->choose_after_probe(spec, image);
  co_return std::make_shared<Hardware>(Hardware{backend, std::move(image), std::move(layer),
                                                spec.registry(), SizeClass::of(spec, *backend)});
}

Task<std::unique_ptr<Sandbox>> Engine::start_on(SharedHardware hardware, const SandboxSpec& spec,
                                                const Imports& imports, Start& start) {
  const bool boots = spec.cold || !hardware->backend->capabilities().snapshots;
  if (!boots) return snapshots_->restore(std::move(hardware), spec, imports, start);
  start = Start::Boot;
  return Snapshots::boot(std::move(hardware), spec);
}

// A refusal should come before minutes of work, not after.
Task<> Engine::check_before_slow_work(const SandboxSpec& spec) {
  co_await jail_->probe_namespaces();
  backend_for(spec);
}

// Many hosts lack KVM or cgroups for good, so those gaps are reported only on a change. A jail
// without namespaces is mentioned every time.
void Engine::announce_missing_layers(const Isolation& isolation) {
  const auto& gaps = isolation.missing;
  const std::string cache_key = "gaps of " + isolation.backend;
  std::string all;
  for (const MissingLayer& gap : gaps) all += describe(gap, isolation);
  std::string fallback;
  if (isolation.find_missing(IsolationLayer::Kvm) && backends_->falls_back_to_emulation())
    all += fallback =
        "code runs emulated, some twenty times slower: " + backends_->reason_for_default();
  const bool has_changed = library_.cache().recall(cache_key) != all;
  bool shown = true;
  for (const MissingLayer& gap : gaps) {
    if (has_changed || gap.layer == IsolationLayer::Namespaces)
      shown = progress_(describe(gap, isolation));
  }
  if (has_changed && !fallback.empty()) shown = progress_(fallback);
  if (has_changed && shown) library_.cache().remember(cache_key, all);
}

}  // namespace cloche
