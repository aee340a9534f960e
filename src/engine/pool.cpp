#include "engine/pool.h"

#include "base/scope_exit.h"

namespace cloche {
namespace {

constexpr size_t kMostShelves = 12;
constexpr Duration kShelfLife = 10min;
// A greeting shows that a sandbox is alive, and corrects its clock.
constexpr Duration kGreetingInterval = 5s;
constexpr Duration kGreetingTime = 3s;
// A short run keeps the server and its client busy too. For this long, they get a CPU to
// themselves.
constexpr Duration kHushTime = 50ms;

Task<> dispose_of(std::unique_ptr<Sandbox> sandbox) { co_await sandbox->end(); }

Task<bool> answers(Sandbox& sandbox) {
  try {
    co_return co_await within(kGreetingTime, sandbox.greet());
  } catch (const Error&) {
    co_return false;
  }
}

// A sandbox from the usual shelf loads standard modules about as fast as another is restored.
const Imports& shelved(const Imports& imports) {
  return imports.kind == Imports::Kind::Standard ? kNoImports : imports;
}

}  // namespace

std::shared_ptr<Pool::Shelf> Pool::shelf_for(const Request& request, const Imports& imports) {
  auto& shelf = shelves_[engine_.configuration_of(request, imports)];
  if (!shelf) {
    shelf = std::make_shared<Shelf>();
    shelf->sample = {.language = request.language,
                     .memory_mb = request.memory_mb,
                     .cpus = request.cpus,
                     .disk_mb = request.disk_mb,
                     .max_processes = request.max_processes,
                     .packages = request.packages,
                     .validate_packages = request.validate_packages,
                     .image = request.image,
                     .backend = request.backend,
                     .require = request.require};
    shelf->sample.limits.stack_mb = request.limits.stack_mb;
    // With `auto`, these decide on the backend too.
    shelf->sample.limits.disk_read_mb_s = request.limits.disk_read_mb_s;
    shelf->sample.limits.disk_write_mb_s = request.limits.disk_write_mb_s;
    shelf->imports = imports;
  }
  shelf->last_use = Clock::now();
  return shelf;
}

void Pool::pin(const Request& request) {
  if (size_ > 0) shelf_for(request, kNoImports)->pinned = true;
}

void Pool::expect_more(const Request& request, const Imports& imports) {
  if (size_ == 0 || request.cold) return;
  shelf_for(request, shelved(imports));
  pace_refills();
}

Task<std::unique_ptr<Sandbox>> Pool::take(const Request& request, const Imports& imports) {
  const auto found = shelves_.find(engine_.configuration_of(request, shelved(imports)));
  if (found == shelves_.end() || request.cold) co_return nullptr;
  const auto shelf = found->second;
  shelf->last_use = Clock::now();
  hushed_until_ = Clock::now() + kHushTime;
  if (shelf->ready.size() >= size_) shelf->resting_until = hushed_until_;
  pace_refills();
  co_await changed_.until([&] { return !shelf->ready.empty() || shelf->away == 0; });
  while (!shelf->ready.empty()) {
    auto sandbox = std::move(shelf->ready.front());
    shelf->ready.pop_front();
    // No code has been sent yet, so one that has died or hangs costs only time.
    bool is_sound = !sandbox->is_broken();
    if (is_sound && !sandbox->is_fresh(2 * kGreetingInterval))
      is_sound = co_await answers(*sandbox);
    if (shelf->ready.size() < shelf->extra) shelf->extra_needed = Clock::now();
    if (is_sound) co_return sandbox;
    discard(std::move(sandbox));
  }
  grow(*shelf);
  co_return nullptr;
}

void Pool::grow(Shelf& shelf) {
  size_t extra = 0;
  for (const auto& [key, each] : shelves_) extra += each->extra;
  if (shelf.proven && extra < most_extra_) ++shelf.extra;
  shelf.extra_needed = Clock::now();
}

// Once the usual number would have done for a while.
void Pool::shrink(Shelf& shelf) {
  if (Clock::now() > shelf.extra_needed + extra_life_) shelf.extra = 0;
  for (; shelf.ready.size() > size_ + shelf.extra; shelf.ready.pop_front())
    discard(std::move(shelf.ready.front()));
}

void Pool::set_idle_millicpus(int64_t millicpus) {
  idle_millicpus_ = millicpus;
  pace_refills();
}

size_t Pool::cpus_to_spare() const {
  return std::max<int64_t>((idle_millicpus_ / 1000) - (Clock::now() < hushed_until_ ? 1 : 0), 0);
}

void Pool::pace_refills() {
  size_t place = 0;
  for (Refill& refill : refills_) {
    const bool must_wait = place++ >= cpus_to_spare();
    if (refill.sandbox == nullptr || refill.frozen == must_wait) continue;
    refill.sandbox->set_frozen(refill.frozen = must_wait);
    refill.was_frozen = true;
  }
  stirred_ = true;
  changed_.notify();
}

// A shelf may have been pinned before a trial showed which backend `auto` is.
Task<> Pool::maintain() {
  for (auto& [key, shelf] : std::exchange(shelves_, {})) {
    const std::string now =
        shelf->pinned ? engine_.configuration_of(shelf->sample, kNoImports) : key;
    auto& place = shelves_[now];
    if (!place || shelf->pinned) place = std::move(shelf);
  }
  return both(work_.run(), plan());
}

Task<> Pool::plan() {
  while (true) {
    tidy();
    const auto now = Clock::now();
    while (refills_.size() < cpus_to_spare()) {
      std::shared_ptr<Shelf> emptiest;
      const auto stock = [](const Shelf& shelf) {
        return shelf.ready.size() + shelf.away + shelf.coming;
      };
      for (const auto& [key, shelf] : shelves_) {
        // The first refill may have to make a snapshot, for which the others would only wait.
        const size_t wanted = shelf->proven ? size_ + shelf->extra : 1;
        if (stock(*shelf) >= wanted || now < shelf->resting_until) continue;
        if (!emptiest || stock(*shelf) < stock(*emptiest)) emptiest = shelf;
      }
      if (!emptiest) break;
      ++emptiest->coming;
      work_.start(refill(emptiest, refills_.emplace(refills_.end())));
    }
    pace_refills();
    stirred_ = false;
    const Duration nap = now < hushed_until_ ? hushed_until_ - now : 1s;
    co_await within(nap, changed_.until([this] { return stirred_; }));
  }
}

// Drops the shelves that are out of use and the sandboxes that have died, and greets the rest.
void Pool::tidy() {
  const auto rank = [](const auto& entry) {
    return std::pair(entry.second->pinned, entry.second->last_use);
  };
  while (!shelves_.empty()) {
    const auto stalest = std::ranges::min_element(shelves_, {}, rank);
    Shelf& shelf = *stalest->second;
    const bool has_expired = Clock::now() > shelf.last_use + kShelfLife;
    if (shelf.pinned || (shelves_.size() <= kMostShelves && !has_expired)) break;
    for (auto& sandbox : std::exchange(shelf.ready, {})) discard(std::move(sandbox));
    shelves_.erase(stalest);
  }
  for (const auto& [key, shelf] : shelves_) {
    shrink(*shelf);
    for (auto& sandbox : shelf->ready) {
      if (sandbox->is_broken()) {
        discard(std::move(sandbox));
      } else if (!sandbox->is_fresh(kGreetingInterval) && shelf->away <= size_ / 4) {
        ++shelf->away;
        work_.start(check_on(shelf, std::move(sandbox)));
      }
    }
    std::erase(shelf->ready, nullptr);
  }
}

Task<> Pool::check_on(std::shared_ptr<Shelf> shelf, std::unique_ptr<Sandbox> sandbox) {
  const bool is_sound = co_await answers(*sandbox);
  --shelf->away;
  is_sound ? shelf->ready.push_front(std::move(sandbox)) : discard(std::move(sandbox));
  pace_refills();
}

Task<> Pool::refill(std::shared_ptr<Shelf> shelf, std::list<Refill>::iterator self) {
  std::unique_ptr<Sandbox> sandbox;
  const ScopeExit leave([&] {
    --shelf->coming;
    refills_.erase(self);
    pace_refills();
  });
  try {
    sandbox = co_await engine_.start(shelf->sample, shelf->imports);
    self->sandbox = sandbox.get();
    pace_refills();
    co_await sandbox->rehearse(shelf->sample.language, shelf->extra == 0);
    sandbox->set_frozen(false);
    shelf->ready.push_back(std::move(sandbox));
    shelf->problem.reset();
    shelf->proven = true;
    shelf->backoff = 0s;
  } catch (const std::exception& failure) {
    if (is_cancellation(failure)) throw;
    shelf->backoff = std::clamp<Duration>(2 * shelf->backoff, 1s, 5min);
    shelf->resting_until = Clock::now() + shelf->backoff;
    // One that was frozen for long has missed its deadlines through no fault of its own.
    if (self->was_frozen) co_return;
    shelf->problem = as_error(failure);
    progress_(cat("the pool could not be refilled: ", shelf->problem->what()));
  }
}

void Pool::discard(std::unique_ptr<Sandbox> sandbox) {
  work_.start(dispose_of(std::move(sandbox)));
}

std::vector<Pool::Level> Pool::levels() const {
  std::vector<Level> levels;
  levels.reserve(shelves_.size());
  for (const auto& [key, shelf] : shelves_) {
    const backend::Backend* backend = engine_.backends()->find(shelf->sample);
    if (backend == nullptr) continue;
    levels.push_back({backend->isolation().backend, image::short_name(shelf->sample.image),
                      shelf->sample.language, SizeClass::of(shelf->sample, *backend),
                      shelf->ready.size() + shelf->away, size_ + shelf->extra, shelf->problem});
  }
  return levels;
}

}  // namespace cloche
