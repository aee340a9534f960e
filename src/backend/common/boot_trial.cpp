#include "backend/common/boot_trial.h"

#include "wire/link.h"

namespace cloche::backend {
namespace {

constexpr auto kRetryDelay = 5min;
constexpr Shape kTrialShape{
    .memory_mb = 256, .cpus = 1, .disk_mb = 16, .millicpus = 1000, .max_processes = 16};

Task<> boot_and_handshake(Backend& backend, Media media, std::unique_ptr<Machine>& machine) {
  machine = co_await backend.boot(media, kTrialShape, false);
  wire::Link link(machine->channel());
  co_await link.drive(link.handshake());
}

}  // namespace

BootTrial::BootTrial(const store::Store& cache, std::string identity, Duration time_limit,
                     std::string time_setting)
    : cache_(cache),
      identity_(std::move(identity)),
      time_limit_(time_limit),
      time_setting_(std::move(time_setting)) {}

Task<> BootTrial::run(Backend& backend, const store::Entry& image) {
  // Trials that ran side by side would slow each other past the time limit.
  const Mutex::Lock lock(mutex_);
  co_await lock.acquire();
  if (failure_ || has_passed_) co_return;
  const std::string cache_key = cat(identity_, image.id(), time_limit_ / 1s,
                                    read_file_if_any("/proc/sys/kernel/random/boot_id"));
  std::string outcome = cache_.recall(cache_key);
  // A busy host can fail a trial, so a process that starts some minutes later retries once.
  const std::string retry_key = "retry " + cache_key;
  const auto retry_at = parse_number<time_t>(cache_.recall(retry_key));
  if (outcome.empty() || (retry_at && *retry_at < std::time(nullptr))) {
    const bool is_first = outcome.empty();
    outcome = co_await boot(backend, image);
    if (cache_.recall(cache_key) == "works") outcome = "works";  // Passed in another process.
    const bool is_final = outcome == "works" || !is_first;
    cache_.remember(retry_key, is_final ? "" : cat(std::time(nullptr) + kRetryDelay / 1s));
    cache_.remember(cache_key, outcome);
  }
  has_passed_ = outcome == "works";
  if (!has_passed_) failure_ = printable(outcome);
}

Task<std::string> BootTrial::boot(Backend& backend, const store::Entry& image) const {
  const Media media{image};
  std::unique_ptr<Machine> machine;
  std::string problem = cat("no answer in ", time_limit_ / 1s, " s", time_setting_);
  try {
    const bool answered = co_await within(time_limit_, boot_and_handshake(backend, media, machine));
    if (answered) co_return "works";
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure && error.fault() != Fault::BootFailed) throw;
    problem = error.what();
  }
  std::string diagnosis;
  if (machine) diagnosis = co_await machine->diagnose();
  co_return diagnosis.empty() ? problem : diagnosis;
}

}  // namespace cloche::backend
