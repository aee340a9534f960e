// Sandboxes that wait for a request, having run nothing but the warm-up.
//
// There is a bucket for each spec and set of imports. A pinned bucket stays for good; any other
// stays from its first use until it falls out of use. A bucket that runs empty grows for a time.
// Refills take only CPUs that no run holds, and are frozen when a run needs one.
#pragma once

#include <deque>

#include "io/task_group.h"
#include "sandbox/engine.h"

namespace cloche {

class Pool {
 public:
  struct Level {
    std::string backend, image;
    Language language;
    SizeClass size;
    size_t ready, wanted;
    std::optional<Error> problem;  // Why the last refill failed, if it did.
  };

  // `size` is that of each bucket, unless `settings` has one.
  Pool(Engine& engine, const Config::Service& settings, int64_t size, Progress progress)
      : engine_(engine),
        size_(settings.pool >= 0 ? settings.pool : size),
        most_extra_(settings.pool_extra),
        extra_life_(settings.pool_extra_seconds * 1s),
        progress_(std::move(progress)) {}

  void pin(const SandboxSpec& spec);
  // To be called after a request that has got a sandbox.
  void expect_more(const SandboxSpec& spec, const Imports& imports);
  // Keeps the buckets full. It ends only by cancellation.
  Task<> maintain();
  void set_idle_millicpus(int64_t millicpus);

  // A sandbox that has answered lately, and whose clock is right; null if there is none.
  Task<std::unique_ptr<Sandbox>> take(const SandboxSpec& spec, const Imports& imports);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::vector<Level> levels() const;

 private:
  struct Bucket {
    SandboxSpec spec;
    Imports imports;
    bool pinned = false;
    bool has_worked = false;
    std::deque<std::unique_ptr<Sandbox>> ready;
    size_t starting = 0;
    size_t in_handshake = 0;  // Taken out of `ready` for a health check.
    size_t extra = 0;         // Places beyond the usual number.
    Clock::time_point last_use, extra_needed, no_refill_until;
    Duration backoff{};
    std::optional<Error> problem;
  };
  struct Refill {
    Sandbox* sandbox = nullptr;
    bool frozen = false;
    bool was_frozen = false;
  };

  std::shared_ptr<Bucket> bucket_for(const SandboxSpec& spec, const Imports& imports);
  [[nodiscard]] std::shared_ptr<Bucket> next_to_refill() const;
  Task<> plan();
  void expire_and_check();
  void grow(Bucket& bucket);
  void shrink(Bucket& bucket);
  [[nodiscard]] size_t cpus_to_spare() const;
  void pace_refills();
  Task<> check_health(std::shared_ptr<Bucket> bucket, std::unique_ptr<Sandbox> sandbox);
  Task<> refill(std::shared_ptr<Bucket> bucket, std::list<Refill>::iterator self);
  void discard(std::unique_ptr<Sandbox> sandbox);

  Engine& engine_;
  size_t size_;        // Of each bucket.
  size_t most_extra_;  // Of all buckets together.
  Duration extra_life_;
  Progress progress_;
  std::map<std::string, std::shared_ptr<Bucket>> buckets_;
  std::list<Refill> refills_;  // The oldest first.
  int64_t idle_millicpus_ = 0;
  Clock::time_point reserved_until_, next_check_;
  bool needs_planning_ = false;
  Condition changed_;
  TaskGroup work_{progress_};
};

}  // namespace cloche
