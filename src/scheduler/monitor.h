// Measures a server's sandboxes from the host, and acts on what they really use.
//
//   - A run that sleeps, or whose output is not read, gives up its CPUs while others wait for them.
//   - Work that holds CPUs outweighs all other work. Without cgroups, the rest is frozen instead.
//   - Time in which admitted code has no CPU does not count against its timeout.
//   - A session counts as the memory that it uses, with some room to grow.
#pragma once

#include "sandbox/sandbox.h"
#include "scheduler/admission.h"

namespace cloche {

// A sandbox and what it holds, at one moment. Any of the pointers may be null.
struct Workload {
  Sandbox* sandbox = nullptr;
  Admission::Ticket* turn = nullptr;     // Holds the CPUs, and a run's memory and disk.
  Admission::Ticket* session = nullptr;  // What a session holds between its turns.
  // For the output and the connections that the server holds for a session, even a paused one.
  Admission::Ticket* buffers = nullptr;
  uint64_t buffered_bytes = 0;
  bool runs_code = false;     // The turn runs code, as opposed to making a checkpoint, say.
  bool has_caller = false;    // A call or a connection is using the session.
  bool has_commands = false;  // In the background. The host holds the agent to their deadlines.
  bool is_saving = false;     // It is being saved or replaced, which others may be waiting for.
};

class Monitor {
 public:
  // A workload is watched for as long as this lives.
  class Watch {
   public:
    Watch(Monitor& monitor, std::function<Workload()> describe);
    Watch(const Watch&) = delete;
    ~Watch() { monitor_.watches_.erase(place_); }

    // To be called when a caller or a turn comes or goes, which must not wait for the next sample.
    void update_priority();
    // True if a session's memory has grown in the last second or so.
    [[nodiscard]] bool is_growing() const { return Clock::now() < grown_ + 1s; }

   private:
    friend class Monitor;
    struct CpuSample {
      Clock::time_point time;
      Duration whole, of_code;
      bool is_runnable;
    };

    // `is_wanted` if some run is waiting for a CPU.
    void sample_cpu(const Workload& workload, bool is_wanted);
    void sample_buffers(const Workload& workload);
    void sample_memory_and_disk(const Workload& workload);
    void set_frozen(backend::Machine& machine, bool is_frozen);

    Monitor& monitor_;
    std::function<Workload()> describe_;
    std::list<Watch*>::iterator place_;
    std::optional<CpuSample> last_sample_;  // In this turn.
    int idle_samples_ = 0;                  // In a row.
    jail::Priority priority_ = jail::Priority::Admitted;
    bool is_frozen_ = false;
    Clock::time_point frozen_since_;
    Clock::time_point grown_;
  };

  // `load_changed` is notified of each change in `admission`.
  Monitor(Admission& admission, Condition& load_changed)
      : admission_(admission), load_changed_(load_changed) {}

  // Ends only by cancellation.
  Task<> run() { return both(sample_regularly(), notice_contention()); }
  // What a session counts as between its turns, if it may grow to `whole_mb`.
  static int64_t memory_to_keep(const Sandbox& sandbox, int64_t whole_mb);

 private:
  Task<> sample_regularly();
  void sample(bool includes_memory);
  Task<> notice_contention();
  [[nodiscard]] bool is_quiet() const {
    return admission_.idle_millicpus() == admission_.limits().capacity.millicpus;
  }
  [[nodiscard]] jail::Priority priority_of(const Workload& workload) const;

  Admission& admission_;
  Condition& load_changed_;
  std::list<Watch*> watches_;
  // A low weight also loses to the host's other programs, so weights are lowered only if some work
  // has recently been admitted.
  bool is_contended_ = false;
  Clock::time_point last_contention_;
  uint64_t turns_seen_ = 0;
  Condition changed_;
};

}  // namespace cloche
