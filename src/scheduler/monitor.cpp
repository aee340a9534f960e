#include "scheduler/monitor.h"

namespace cloche {
namespace {

using jail::Priority;

constexpr Duration kSampleInterval = 100ms;
constexpr Duration kContentionTime = 1s;
constexpr Duration kLongestFreeze = 3s;  // Then the agent gets a moment, to keep its deadlines.
constexpr int kSamplesToSleep = 3;
// A run that waits for a CPU gets so little that it may seem idle. Once it counts as asleep it has
// its full weight, which shows whether it really is idle.
constexpr int kSamplesToDoubt = 10;
// The share of one CPU that is used while the code is idle: by the guest agent alone, and by the
// whole sandbox, including gVisor's kernel.
constexpr double kIdleShareOfAgent = 0.04;
constexpr double kIdleShareOfSandbox = 0.1;
constexpr int64_t kRoomToGrowMb = 64;
constexpr int64_t kLeastGrowthMb = 4;

backend::Machine* machine_of(const Workload& workload) {
  return workload.sandbox != nullptr ? workload.sandbox->machine() : nullptr;
}

bool has_cgroup(const Sandbox& sandbox) {
  return sandbox.hardware()->backend->isolation().has(IsolationLayer::Cgroup);
}

bool is_unattended(const Workload& workload) {
  return workload.turn == nullptr && !workload.has_caller && !workload.is_saving;
}

}  // namespace

Priority Monitor::priority_of(const Workload& workload) const {
  if (!is_contended_ || workload.is_saving ||
      (workload.turn != nullptr && !workload.turn->waits_for_cpu()))
    return Priority::Admitted;
  return is_unattended(workload) && !workload.has_commands ? Priority::Background
                                                           : Priority::Interactive;
}

Monitor::Watch::Watch(Monitor& monitor, std::function<Workload()> describe)
    : monitor_(monitor),
      describe_(std::move(describe)),
      place_(monitor.watches_.insert(monitor.watches_.end(), this)) {
  monitor_.changed_.notify();
}

// On a quiet server only a sample lowers the priority, so that short cells cause no cgroup writes.
void Monitor::Watch::update_priority() {
  const Workload workload = describe_();
  backend::Machine* machine = machine_of(workload);
  if (machine == nullptr) return;
  if (workload.turn == nullptr) last_sample_.reset();
  const Priority priority = monitor_.priority_of(workload);
  if (!is_unattended(workload)) set_frozen(*machine, false);
  if (priority > priority_ || monitor_.admission_.running() > 0)
    machine->set_priority(priority_ = priority);
}

void Monitor::Watch::set_frozen(backend::Machine& machine, bool is_frozen) {
  if (std::exchange(is_frozen_, is_frozen) == is_frozen) return;
  machine.set_frozen(is_frozen);
  frozen_since_ = Clock::now();
}

void Monitor::Watch::sample_cpu(const Workload& workload, bool is_wanted) {
  Admission::Ticket& turn = *workload.turn;
  Sandbox& sandbox = *workload.sandbox;
  const backend::Machine& machine = *sandbox.machine();
  const CpuSample now{Clock::now(), machine.cpu_time(), machine.code_cpu(), machine.is_runnable()};
  const auto before = std::exchange(last_sample_, now);
  if (!before) {
    idle_samples_ = 0;
    return;
  }
  const Duration elapsed = now.time - before->time;
  const double cpus = std::min(static_cast<double>(turn.demand().millicpus) / 1000, 1.0);
  const auto share_of = [&](Duration used) {
    return in_seconds(used) / in_seconds(elapsed) / cpus;
  };
  // Little CPU time alone is no sign of sleep, since the host may have none to give.
  const bool wants_cpu = now.is_runnable && before->is_runnable;
  const bool is_busy = wants_cpu || share_of(now.of_code - before->of_code) > kIdleShareOfAgent;
  idle_samples_ = is_busy ? 0 : idle_samples_ + 1;

  const Admission& admission = monitor_.admission_;
  if (is_busy) turn.set_asleep(false);
  if (is_wanted && idle_samples_ >= (turn.waits_for_cpu() ? kSamplesToDoubt : kSamplesToSleep))
    turn.set_asleep(true);

  // Runs that have just woken have their full weight, and so slow even a run that holds its CPUs.
  if (!turn.waits_for_cpu() && !(wants_cpu && admission.lacks_cpus())) return;
  const double share = share_of(now.whole - before->whole);
  const double progress =
      std::clamp((share - kIdleShareOfSandbox) / (1 - kIdleShareOfSandbox), 0.0, 1.0);
  sandbox.cpu_wait.total += from_seconds(in_seconds(elapsed) * (1 - progress));
  sandbox.cpu_wait.grown.notify();
}

// Only a pause can stop a session's growth, so one that cannot be paused counts as its whole size.
int64_t Monitor::memory_to_keep(const Sandbox& sandbox, int64_t whole_mb) {
  if (!sandbox.hardware()->backend->capabilities().snapshots) return whole_mb;
  const auto used_mb = static_cast<int64_t>(sandbox.machine()->memory_kb() / kKiB);
  if (used_mb == 0) return whole_mb;  // It could not be measured.
  return std::max(used_mb, std::min(used_mb + kRoomToGrowMb, whole_mb));
}

// A turn that runs code holds the rest of a session's size.
void Monitor::Watch::sample_memory_and_disk(const Workload& workload) {
  const auto written_mb = static_cast<int64_t>(workload.sandbox->machine()->disk_bytes() / kMiB);
  Admission::Ticket* turn = workload.turn;
  if (workload.session == nullptr) {
    // A VM can hold more than its code may, up to its size class.
    const auto used_mb = static_cast<int64_t>(workload.sandbox->machine()->memory_kb() / kKiB);
    if (turn != nullptr) turn->set_use(std::max(turn->demand().memory_mb, used_mb), written_mb);
    return;
  }
  const int64_t whole_mb = workload.session->demand().memory_mb;
  const int64_t kept_mb = memory_to_keep(*workload.sandbox, whole_mb);
  if (kept_mb >= workload.session->held().memory_mb + kLeastGrowthMb) grown_ = Clock::now();
  const int64_t rest_mb = workload.runs_code ? std::max<int64_t>(whole_mb - kept_mb, 0) : 0;
  // Whichever grows goes first, so that nothing is admitted in between.
  if (turn != nullptr && rest_mb > turn->held().memory_mb) turn->set_use(rest_mb, 0);
  workload.session->set_use(kept_mb, written_mb);
  if (turn != nullptr) turn->set_use(rest_mb, 0);
}

void Monitor::Watch::sample_buffers(const Workload& workload) {
  const auto buffered_mb = static_cast<int64_t>(workload.buffered_bytes / kMiB);
  if (buffered_mb > workload.buffers->held().memory_mb) grown_ = Clock::now();
  workload.buffers->set_use(buffered_mb, 0);
}

void Monitor::sample(bool includes_memory) {
  admission_.rebalance();
  const bool is_wanted = admission_.queued() > 0 || admission_.lacks_cpus();
  int64_t spare_millicpus = admission_.idle_millicpus();
  if (std::exchange(turns_seen_, admission_.turns()) != admission_.turns() || !is_quiet())
    last_contention_ = Clock::now();
  if (Clock::now() > last_contention_ + kContentionTime) is_contended_ = false;
  for (Watch* watch : watches_) {
    const Workload workload = watch->describe_();
    backend::Machine* machine = machine_of(workload);
    const bool runs_code = machine != nullptr && workload.turn != nullptr && workload.runs_code;
    if (workload.turn != nullptr) workload.turn->is_preemptible = runs_code;
    // While nobody wants a CPU, it does not matter whether a run that holds its own is using them.
    const bool matters = runs_code && (is_wanted || !workload.turn->has_cpu());
    matters ? watch->sample_cpu(workload, is_wanted) : watch->last_sample_.reset();
    if (workload.buffers != nullptr) watch->sample_buffers(workload);
    if (machine == nullptr) continue;
    if (includes_memory) watch->sample_memory_and_disk(workload);

    machine->set_priority(watch->priority_ = priority_of(workload));
    // An ordinary user can lower a process's priority, but never raise it again.
    const bool competes = is_unattended(workload) && !is_quiet() &&
                          !has_cgroup(*workload.sandbox) &&
                          (watch->is_frozen_ || machine->is_runnable());
    if (competes) spare_millicpus -= 1000L * workload.sandbox->hardware()->size.cpus;
    const bool is_due = watch->is_frozen_ && Clock::now() > watch->frozen_since_ + kLongestFreeze;
    watch->set_frozen(*machine, competes && spare_millicpus < 0 && !is_due);
  }
  // The rotation lets frozen sandboxes take turns at the spare CPUs.
  watches_.splice(watches_.end(), watches_, watches_.begin());
}

Task<> Monitor::notice_contention() {
  while (true) {
    co_await load_changed_.until([this] { return !is_contended_ && !is_quiet(); });
    is_contended_ = true;
    last_contention_ = Clock::now();
    for (Watch* watch : watches_) watch->update_priority();
  }
}

Task<> Monitor::sample_regularly() {
  for (bool includes_memory = false;; includes_memory = !includes_memory) {
    co_await changed_.until([this] { return !watches_.empty(); });
    co_await sleep_for(kSampleInterval);
    if (!watches_.empty()) sample(includes_memory);
  }
}

}  // namespace cloche
