// A backend starts machines, hands back one byte stream to each, and saves them. Everything else
// rides on that stream, and so is the same for all backends.
#pragma once

#include <memory>

#include "backend/capabilities.h"
#include "base/assets.h"
#include "base/error.h"
#include "jail/jail.h"
#include "store/store.h"

namespace cloche::backend {

// A machine's virtual hardware.
struct Shape {
  uint32_t memory_mb = 0;
  uint32_t cpus = 0;
  uint32_t disk_mb = 0;
  // Only for a backend without `guest_limits`. The host holds the machine to these.
  uint32_t millicpus = 0;
  uint32_t max_processes = 0;
};

// What a machine only reads.
struct Media {
  const store::Entry& image;
  const store::Entry* layer = nullptr;
  std::string_view layer_name;  // By which the guest finds that disk.
};

// The destructor ends it, and leaves nothing behind.
class Machine {
 public:
  virtual ~Machine() = default;

  // A socket whose other end is the agent. `copy` may change it.
  [[nodiscard]] virtual int channel() const = 0;
  [[nodiscard]] virtual Duration cpu_time() const = 0;
  [[nodiscard]] virtual uint64_t memory_peak_kb() const = 0;
  // True if it has been killed or stopped, though its channel may not show that yet.
  [[nodiscard]] virtual bool is_killed_or_stopped() const = 0;
  // A frozen VM uses no CPU. Its clock runs on.
  virtual void set_frozen(bool frozen) = 0;
  // These four are like the methods of jail::JailedProcess.
  virtual void set_priority(jail::Priority priority) = 0;
  [[nodiscard]] virtual Duration code_cpu() const = 0;
  [[nodiscard]] virtual bool is_runnable() const = 0;
  [[nodiscard]] virtual uint64_t memory_kb() const = 0;
  // What its files take on the cache's disk.
  [[nodiscard]] virtual uint64_t disk_bytes() const { return 0; }
  // Does the destructor's work without blocking.
  virtual Task<> end() = 0;
  // Ends the machine, and returns a line that may tell what went wrong with it.
  virtual Task<std::string> diagnose() = 0;
  // After `diagnose`: true if the host killed the machine for exceeding its memory limit.
  [[nodiscard]] virtual bool ran_out_of_memory() = 0;
  // Ends the machine, and returns a snapshot. It must have been booted as savable.
  virtual Task<store::Files> save() { throw std::logic_error("this machine cannot be saved"); }
  // Returns a snapshot of a machine that lives on, in unnamed files on the store's disk. Its agent
  // must be quiesced. Throws TooLarge if it would take more than `most_bytes`.
  virtual Task<store::Files> copy(const store::Store& /*store*/, uint64_t /*most_bytes*/) {
    return Machine::save();
  }
};

// What every backend is made from. All of it must outlive them.
struct Host {
  const jail::Jail& jail;
  store::Store& cache;
  const Assets& assets;
  Progress progress;
};

class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Capabilities capabilities() const = 0;
  // Why it can start nothing on this host, as far as is known. The text follows "the NAME backend".
  [[nodiscard]] virtual std::optional<std::string> obstacle() const { return std::nullopt; }
  // Tries what only a real boot can tell. Until then, `isolation` assumes the best.
  virtual Task<> probe(const store::Entry& /*image*/) { co_return; }
  [[nodiscard]] virtual Isolation isolation() const = 0;
  // The VMM and its mode, for people.
  [[nodiscard]] virtual std::string description() const = 0;
  // All that a snapshot depends on here. It changes when old snapshots stop being usable.
  [[nodiscard]] virtual std::string fingerprint() const = 0;
  // True if guests get an x86 CPU without AVX2, which some packages take for granted.
  [[nodiscard]] virtual bool lacks_avx2() const {
#ifdef __x86_64__
    return !__builtin_cpu_supports("avx2");
#else
    return false;
#endif
  }

  virtual Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool savable) = 0;
  // This, and a machine's `save` and `copy`, need the capability `snapshots`.
  virtual Task<std::unique_ptr<Machine>> restore(Media /*media*/, Shape /*shape*/,
                                                 const store::Files& /*snapshot*/) {
    throw std::logic_error("this backend has no snapshots");
  }
};

// Returns text for `Backend::obstacle` if the host lacks that layer.
inline std::optional<std::string> lack_of(IsolationLayer layer, const Isolation& isolation) {
  const auto gap = isolation.find_missing(layer);
  if (!gap) return std::nullopt;
  return cat("needs the layer ", name_of(layer), ", but ", gap->cause, "; ", gap->remedy);
}

}  // namespace cloche::backend
