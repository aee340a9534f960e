// Sandboxes that wait for a request, having run nothing but the rehearsal.
//
// There is a shelf for each configuration and set of libraries: for good if it was pinned, else
// from its first use until it falls out of use. A shelf that runs empty grows for a time. Refills
// take only CPUs that no run holds, and are frozen when a run needs one.
#pragma once

#include <deque>

#include "base/task_group.h"
#include "engine/engine.h"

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

  Pool(Engine& engine, const Config::Service& settings, Progress progress)
      : engine_(engine),
        size_(settings.pool),
        most_extra_(settings.pool_extra),
        extra_life_(settings.pool_extra_seconds * 1s),
        progress_(std::move(progress)) {}

  void pin(const Request& request);
  // To be called after a request that has got a sandbox.
  void expect_more(const Request& request, const Imports& imports);
  // Keeps the shelves full. It ends only by cancellation.
  Task<> maintain();
  void set_idle_millicpus(int64_t millicpus);

  // A sandbox that has answered lately, and has the right time; null if there is none.
  Task<std::unique_ptr<Sandbox>> take(const Request& request, const Imports& imports);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::vector<Level> levels() const;

 private:
  struct Shelf {
    Request sample;
    Imports imports;
    bool pinned = false;
    bool proven = false;
    std::deque<std::unique_ptr<Sandbox>> ready;
    size_t coming = 0;
    size_t away = 0;   // For a greeting.
    size_t extra = 0;  // Places beyond the usual number.
    Clock::time_point last_use, extra_needed, resting_until;
    Duration backoff{};
    std::optional<Error> problem;
  };
  struct Refill {
    Sandbox* sandbox = nullptr;
    bool frozen = false;
    bool was_frozen = false;
  };

  std::shared_ptr<Shelf> shelf_for(const Request& request, const Imports& imports);
  Task<> plan();
  void tidy();
  void grow(Shelf& shelf);
  void shrink(Shelf& shelf);
  [[nodiscard]] size_t cpus_to_spare() const;
  void pace_refills();
  Task<> check_on(std::shared_ptr<Shelf> shelf, std::unique_ptr<Sandbox> sandbox);
  Task<> refill(std::shared_ptr<Shelf> shelf, std::list<Refill>::iterator self);
  void discard(std::unique_ptr<Sandbox> sandbox);

  Engine& engine_;
  size_t size_;        // Of each shelf.
  size_t most_extra_;  // Of all together.
  Duration extra_life_;
  Progress progress_;
  std::map<std::string, std::shared_ptr<Shelf>> shelves_;
  std::list<Refill> refills_;  // The oldest first.
  int64_t idle_millicpus_ = 0;
  Clock::time_point hushed_until_;
  bool stirred_ = false;
  Condition changed_;
  TaskGroup work_{progress_};
};

}  // namespace cloche
