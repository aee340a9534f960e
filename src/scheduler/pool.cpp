#include "scheduler/pool.h"

#include "base/scope_exit.h"

namespace cloche {
namespace {

constexpr size_t kMostBuckets = 12;
constexpr Duration kBucketLife = 10min;
constexpr Duration kCheckInterval = 1s;
// A handshake shows that a sandbox is alive, and corrects its clock.
constexpr Duration kHandshakeInterval = 5s;
constexpr Duration kHandshakeTimeout = 3s;
// A short run keeps the server and its client busy too. For this long, they get a CPU to
// themselves.
constexpr Duration kCpuReserveTime = 50ms;

Task<> end_sandbox(std::unique_ptr<Sandbox> sandbox) { co_await sandbox->end(); }

Task<bool> passes_handshake(Sandbox& sandbox) {
  try {
    co_return co_await within(kHandshakeTimeout, sandbox.handshake());
  } catch (const Error&) {
    co_return false;
  }
}

// Importing standard modules in a default sandbox is about as fast as restoring another snapshot.
const Imports& pooled(const Imports& imports) {
  return imports.kind == Imports::Kind::Standard ? kNoImports : imports;
}

}  // namespace

std::shared_ptr<Pool::Bucket> Pool::bucket_for(const SandboxSpec& spec, const Imports& imports) {
  auto& bucket = buckets_[engine_.key_of(spec, imports)];
  if (!bucket) {
    bucket = std::make_shared<Bucket>();
    bucket->spec = spec;
    bucket->imports = imports;
  }
  bucket->last_use = Clock::now();
  return bucket;
}

void Pool::pin(const SandboxSpec& spec) {
  if (size_ > 0) bucket_for(spec, kNoImports)->pinned = true;
}

void Pool::expect_more(const SandboxSpec& spec, const Imports& imports) {
  if (size_ == 0 || spec.cold) return;
  bucket_for(spec, pooled(imports));
  pace_refills();
}

Task<std::unique_ptr<Sandbox>> Pool::take(const SandboxSpec& spec, const Imports& imports) {
  const auto found = buckets_.find(engine_.key_of(spec, pooled(imports)));
  if (found == buckets_.end() || spec.cold) co_return nullptr;
  const auto bucket = found->second;
  bucket->last_use = Clock::now();
  reserved_until_ = Clock::now() + kCpuReserveTime;
  if (bucket->ready.size() >= size_) bucket->no_refill_until = reserved_until_;
  pace_refills();
  co_await changed_.until([&] { return !bucket->ready.empty() || bucket->in_handshake == 0; });
  while (!bucket->ready.empty()) {
    auto sandbox = std::move(bucket->ready.front());
    bucket->ready.pop_front();
    // No code has been sent yet, so a sandbox that has died or hangs costs only time.
    bool is_healthy = !sandbox->is_broken();
    if (is_healthy && !sandbox->is_fresh(2 * kHandshakeInterval))
      is_healthy = co_await passes_handshake(*sandbox);
    if (bucket->ready.size() < bucket->extra) bucket->extra_needed = Clock::now();
    if (is_healthy) co_return sandbox;
    discard(std::move(sandbox));
  }
  grow(*bucket);
  co_return nullptr;
}

void Pool::grow(Bucket& bucket) {
  size_t extra = 0;
  for (const auto& [key, each] : buckets_) extra += each->extra;
  if (bucket.has_worked && extra < most_extra_) ++bucket.extra;
  bucket.extra_needed = Clock::now();
}

// Back to the usual size, after a while without a burst.
void Pool::shrink(Bucket& bucket) {
  if (Clock::now() > bucket.extra_needed + extra_life_) bucket.extra = 0;
  for (; bucket.ready.size() > size_ + bucket.extra; bucket.ready.pop_front())
    discard(std::move(bucket.ready.front()));
}

void Pool::set_idle_millicpus(int64_t millicpus) {
  idle_millicpus_ = millicpus;
  pace_refills();
}

size_t Pool::cpus_to_spare() const {
  return std::max<int64_t>((idle_millicpus_ / 1000) - (Clock::now() < reserved_until_ ? 1 : 0), 0);
}

void Pool::pace_refills() {
  size_t place = 0;
  for (Refill& refill : refills_) {
    const bool must_wait = place++ >= cpus_to_spare();
    if (refill.sandbox == nullptr || refill.frozen == must_wait) continue;
    refill.sandbox->set_frozen(refill.frozen = must_wait);
    refill.was_frozen = true;
  }
  needs_planning_ = true;
  changed_.notify();
}

// A bucket may have been pinned before a trial showed which backend `auto` is.
Task<> Pool::maintain() {
  for (auto& [key, bucket] : std::exchange(buckets_, {})) {
    const std::string now = bucket->pinned ? engine_.key_of(bucket->spec, kNoImports) : key;
    auto& place = buckets_[now];
    if (!place || bucket->pinned) place = std::move(bucket);
  }
  return both(work_.run(), plan());
}

std::shared_ptr<Pool::Bucket> Pool::next_to_refill() const {
  const auto supply = [](const Bucket& bucket) {
    return bucket.ready.size() + bucket.in_handshake + bucket.starting;
  };
  std::shared_ptr<Bucket> emptiest;
  for (const auto& [key, bucket] : buckets_) {
    // The first refill may have to make a snapshot, for which the others would only wait.
    const size_t wanted = bucket->has_worked ? size_ + bucket->extra : 1;
    if (supply(*bucket) >= wanted || Clock::now() < bucket->no_refill_until) continue;
    if (!emptiest || supply(*bucket) < supply(*emptiest)) emptiest = bucket;
  }
  return emptiest;
}

Task<> Pool::plan() {
  while (true) {
    const auto now = Clock::now();
    if (now >= next_check_ || buckets_.size() > kMostBuckets) {
      expire_and_check();
      next_check_ = now + kCheckInterval;
    }
    while (refills_.size() < cpus_to_spare()) {
      const auto emptiest = next_to_refill();
      if (!emptiest) break;
      ++emptiest->starting;
      work_.start(refill(emptiest, refills_.emplace(refills_.end())));
    }
    pace_refills();
    needs_planning_ = false;
    const Duration wait = now < reserved_until_ ? reserved_until_ - now : next_check_ - now;
    co_await within(wait, changed_.until([this] { return needs_planning_; }));
  }
}

// Drops the buckets that are out of use and the sandboxes that have died, and checks the remaining
// sandboxes with a handshake.
void Pool::expire_and_check() {
  const auto rank = [](const auto& entry) {
    return std::pair(entry.second->pinned, entry.second->last_use);
  };
  while (!buckets_.empty()) {
    const auto stalest = std::ranges::min_element(buckets_, {}, rank);
    Bucket& bucket = *stalest->second;
    const bool has_expired = Clock::now() > bucket.last_use + kBucketLife;
    if (bucket.pinned || (buckets_.size() <= kMostBuckets && !has_expired)) break;
    for (auto& sandbox : std::exchange(bucket.ready, {})) discard(std::move(sandbox));
    buckets_.erase(stalest);
  }
  for (const auto& [key, bucket] : buckets_) {
    shrink(*bucket);
    for (auto& sandbox : bucket->ready) {
      if (sandbox->is_broken()) {
        discard(std::move(sandbox));
      } else if (!sandbox->is_fresh(kHandshakeInterval) && bucket->in_handshake <= size_ / 4) {
        ++bucket->in_handshake;
        work_.start(check_health(bucket, std::move(sandbox)));
      }
    }
    std::erase(bucket->ready, nullptr);
  }
}

Task<> Pool::check_health(std::shared_ptr<Bucket> bucket, std::unique_ptr<Sandbox> sandbox) {
  const bool is_healthy = co_await passes_handshake(*sandbox);
  --bucket->in_handshake;
  is_healthy ? bucket->ready.push_front(std::move(sandbox)) : discard(std::move(sandbox));
  pace_refills();
}

Task<> Pool::refill(std::shared_ptr<Bucket> bucket, std::list<Refill>::iterator self) {
  std::unique_ptr<Sandbox> sandbox;
  const ScopeExit leave([&] {
    --bucket->starting;
    refills_.erase(self);
    pace_refills();
  });
  try {
    sandbox = co_await engine_.start(bucket->spec, bucket->imports);
    self->sandbox = sandbox.get();
    pace_refills();
    co_await sandbox->warm_up(bucket->spec.language, bucket->extra == 0);
    sandbox->set_frozen(false);
    bucket->ready.push_back(std::move(sandbox));
    bucket->problem.reset();
    bucket->has_worked = true;
    bucket->backoff = 0s;
  } catch (const std::exception& failure) {
    bucket->backoff = std::clamp<Duration>(2 * bucket->backoff, 1s, 5min);
    bucket->no_refill_until = Clock::now() + bucket->backoff;
    // A refill that was frozen may have missed a deadline only for that reason.
    if (self->was_frozen) co_return;
    bucket->problem = as_error(failure);
    const bool is_removed =
        !image::is_recipe(bucket->spec.image) && bucket->problem->fault() == Fault::InvalidRequest;
    if (is_removed) bucket->last_use = Clock::now() - kBucketLife;
    if (is_removed) co_return;
    progress_(cat("the pool could not be refilled: ", bucket->problem->what()));
  }
}

void Pool::discard(std::unique_ptr<Sandbox> sandbox) {
  work_.start(end_sandbox(std::move(sandbox)));
}

std::vector<Pool::Level> Pool::levels() const {
  std::vector<Level> levels;
  levels.reserve(buckets_.size());
  for (const auto& [key, bucket] : buckets_) {
    const backend::Backend* backend = engine_.backends()->find(bucket->spec);
    if (backend == nullptr) continue;
    const bool is_private = image::belongs_to_a_key(bucket->spec.image);  // Every key sees this.
    levels.push_back({backend->isolation().backend,
                      is_private ? "private" : image::short_name(bucket->spec.image),
                      bucket->spec.language, SizeClass::of(bucket->spec, *backend),
                      bucket->ready.size() + bucket->in_handshake, size_ + bucket->extra,
                      is_private ? std::nullopt : bucket->problem});
  }
  return levels;
}

}  // namespace cloche
