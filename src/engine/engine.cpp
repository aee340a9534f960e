#include "engine/engine.h"

#include "backend/qemu/qemu.h"
#include "base/codec.h"
#include "base/process.h"
#include "engine/advice.h"
#include "engine/policy.h"
#include "engine/transfer.h"

namespace cloche {
namespace {

constexpr uint64_t kLeastFreeSpace = 8 * kMiB;

std::string label_of(const Request& request) {
  const auto size = SizeClass::of(request);
  return cat(name_of(request.language), ", ", size.memory_mb, " MB, ", size.cpus, " CPU, ",
             size.disk_mb, " MB disk");
}

}  // namespace

Engine::Engine(Config config, const Assets& assets, Progress progress)
    : config_(std::move(config)),
      assets_(assets),
      progress_(std::move(progress)),
      helper_(sealed_file("cloche-jail", assets.at("cloche-jail"))),
      store_(config_.cache_dir, config_.cache_max_mb * kMiB, progress_),
      builder_(store_, assets, helper_.get(), progress_) {}

Task<> Engine::open() {
  jail_ = std::make_unique<jail::Jail>(helper_.get(), config_.vmm_user);
  const backend::qemu::Options options{.program = config_.qemu, .allow_kvm = config_.kvm};
  try {
    backend_ = co_await backend::qemu::open(*jail_, store_, assets_, options);
  } catch (const Error& error) {
    // A new host lacks several packages, and one command should bring them all.
    std::string message = error.what();
    if (error.fault() != Fault::MissingDependency || !message.ends_with('`')) throw;
    auto packages = image::Builder::missing_packages();
    if (!find_program("bwrap")) packages.emplace_back("bubblewrap");
    if (!find_program("mkfs.ext4")) packages.emplace_back("e2fsprogs");
    for (const auto& package : packages) message.insert(message.size() - 1, ' ' + package);
    fail(Fault::MissingDependency, message);
  }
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
  result.isolation = backend_->isolation();
  result.timing.total = Clock::now() - arrival;
  co_return result;
}

Task<> Engine::attempt(const Request& request, Streams& streams, Handover& handover,
                       Result& result) {
  auto uploads = gather_uploads(request);
  auto& sandbox = handover.sandbox;
  if (handover.take_ready) {
    const Stopwatch taking(result.timing.boot);
    sandbox = co_await handover.take_ready();
    if (sandbox) result.start = Start::Pool;
  }
  if (!sandbox) sandbox = co_await start_sandbox(request, result);
  co_await sandbox->run(request, std::move(uploads), streams, result);
  // The scratch disk is sparse, and the guest sees a full host only as errors in its own writes.
  if (store_.free_bytes() < kLeastFreeSpace) {
    result.warnings.emplace_back(
        "the host's cache disk is full, so the code's writes may have failed; make room on it");
  }
}

Task<std::unique_ptr<Sandbox>> Engine::start(const Request& request) {
  Result unused;
  co_return co_await start_sandbox(request, unused);
}

std::string Engine::configuration_of(const Request& request) const {
  // A recipe may have been edited since a sandbox was made from it.
  return cat(label_of(request),
             request.image == "default"
                 ? ""
                 : builder_.key_of(image::load_recipe(request.image, assets_)).inputs);
}

// The first try assumes that namespaces work. If they do not, the request is judged again on what
// is left before anything runs.
Task<std::unique_ptr<Sandbox>> Engine::start_sandbox(const Request& request, Result& result) {
  std::unique_ptr<Sandbox> sandbox;
  try {
    sandbox = co_await try_to_start(request, result);
  } catch (const Error& error) {
    if (error.fault() != Fault::IsolationUnavailable) throw;
  }
  if (!sandbox) {
    co_await jail_->settle();
    sandbox = co_await try_to_start(request, result);
  }
  if (!std::exchange(started_, true)) announce_gaps();
  co_return sandbox;
}

Task<std::unique_ptr<Sandbox>> Engine::try_to_start(const Request& request, Result& result) {
  std::optional<Stopwatch> phase(result.timing.setup);
  image::Entry image = co_await admit(request);
  phase.emplace(result.timing.boot);
  if (request.cold) result.start = Start::Boot;
  auto starting =
      request.cold ? boot(image, request, false) : restore(image, request, result.start);
  auto sandbox = co_await std::move(starting);
  sandbox->hold(std::move(image));
  co_return sandbox;
}

std::optional<image::Entry> Engine::cached_image(const std::string& name) const {
  return store_.find(builder_.key_of(image::load_recipe(name, assets_)));
}

// Refuses a request that this host cannot isolate well enough, and returns its image.
Task<image::Entry> Engine::admit(const Request& request) {
  check_isolation(request);
  const auto recipe = image::load_recipe(request.image, assets_);
  auto image =
      co_await store_.obtain(builder_.key_of(recipe), [&] { return build_image(recipe, request); });
  co_await backend_->settle(image);
  check_isolation(request);
  co_return image;
}

Task<image::Files> Engine::build_image(const image::Recipe& recipe, const Request& request) {
  if (config_.offline) {
    fail(Fault::BuildFailed, "the image ", quote(recipe.name),
         " is not in the cache, and `offline` ", "is set; run `cloche prefetch` once without it");
  }
  co_await jail_->settle();  // A refusal should come before minutes of work, not after.
  check_isolation(request);
  co_return co_await builder_.build(recipe);
}

void Engine::check_isolation(const Request& request) const {
  auto required = request.require;
  std::ranges::copy(config_.require, std::back_inserter(required));
  enforce(backend_->isolation(), required, config_.allow_unjailed);
}

// Many hosts lack KVM or cgroups for good, so those are news only when they change. A jail without
// namespaces is mentioned every time.
void Engine::announce_gaps() {
  const auto gaps = backend_->isolation().missing;
  std::string all;
  for (const Gap& gap : gaps) all += describe(gap);
  const bool is_news = store_.recall("gaps") != all;
  bool shown = true;
  for (const Gap& gap : gaps) {
    if (is_news || gap.layer == Layer::Namespaces) shown = progress_(describe(gap));
  }
  if (is_news && shown) store_.remember("gaps", all);
}

Task<std::unique_ptr<Sandbox>> Engine::boot(const image::Entry& image, const Request& request,
                                            bool savable) {
  const auto size = SizeClass::of(request);
  auto sandbox = std::make_unique<Sandbox>(co_await backend_->boot(image, size.shape(), savable));
  co_await sandbox->greet();
  const wire::Prepare interpreter{.language = request.language, .warm = savable};
  co_await sandbox->prepare(size.limits(), interpreter);
  co_await sandbox->greet();  // The time in the first greeting grew old during the boot.
  co_return sandbox;
}

// No code has run when a restore fails, so it is safe to make the snapshot again and retry.
Task<std::unique_ptr<Sandbox>> Engine::restore(const image::Entry& image, const Request& request,
                                               Start& start) {
  for (bool is_retry = false;; is_retry = true) {
    image::Entry snapshot = co_await obtain_snapshot(image, request, start);
    try {
      auto machine = co_await backend_->restore(image, SizeClass::of(request).shape(), snapshot);
      auto sandbox = std::make_unique<Sandbox>(std::move(machine));
      co_await sandbox->greet();
      if (start == Start::None) start = Start::Snapshot;
      sandbox->hold(std::move(snapshot));
      co_return sandbox;
    } catch (const Error& error) {
      if (error.fault() != Fault::BootFailed) throw;
      store_.discard(snapshot);
      if (is_retry) throw;
      progress_("the cached snapshot does not work, so it will be made again");
    }
  }
}

Task<image::Entry> Engine::obtain_snapshot(const image::Entry& image, const Request& request,
                                           Start& start) {
  const std::string label = label_of(request);
  const image::Key key{"snapshot",
                       cat(image.id(), assets_.digest, backend_->fingerprint(), label,
                           encode(SizeClass::of(request).shape())),
                       label};
  co_return co_await store_.obtain(key, [&] { return take_snapshot(image, request, start); });
}

Task<image::Files> Engine::take_snapshot(const image::Entry& image, const Request& request,
                                         Start& start) {
  co_await jail_->settle();
  check_isolation(request);
  progress_(cat("booting once to make a snapshot: ", label_of(request), ", on ",
                backend_->description()));
  start = Start::Boot;
  const auto sandbox = co_await boot(image, request, true);
  co_return co_await sandbox->save();
}

}  // namespace cloche
