#include "backend/boot_trial.h"

#include "base/scope_exit.h"
#include "wire/link.h"

namespace cloche::backend {
namespace {

constexpr auto kRetryDelay = 5min;
constexpr Shape kTrialShape{
    .memory_mb = 256, .cpus = 1, .disk_mb = 16, .millicpus = 1000, .max_processes = 16};

Task<> boot_and_greet(Backend& backend, Media media, std::unique_ptr<Machine>& machine) {
  machine = co_await backend.boot(media, kTrialShape, false);
  wire::Link link(machine->channel());
  co_await link.drive(link.greet());
}

}  // namespace

BootTrial::BootTrial(const image::Store& cache, std::string subject, Duration time_limit,
                     std::string time_setting)
    : cache_(cache),
      subject_(std::move(subject)),
      time_limit_(time_limit),
      time_setting_(std::move(time_setting)) {}

Task<> BootTrial::run(Backend& backend, const image::Entry& image) {
  // Trials that ran side by side would slow each other past their time.
  co_await ended_.until([this] { return !is_running_; });
  if (failure_ || is_proven_) co_return;
  is_running_ = true;
  const ScopeExit leave([this] {
    is_running_ = false;
    ended_.notify();
  });
  const std::string question = cat(subject_, image.id(), time_limit_ / 1s,
                                   read_file_if_any("/proc/sys/kernel/random/boot_id"));
  std::string verdict = cache_.recall(question);
  // A crowded host can fail a trial, so a process that starts some minutes later has one more.
  const std::string when_to_retry = "retry " + question;
  const auto retry_at = parse_number<time_t>(cache_.recall(when_to_retry));
  if (verdict.empty() || (retry_at && *retry_at < std::time(nullptr))) {
    const bool is_first = verdict.empty();
    verdict = co_await boot(backend, image);
    if (cache_.recall(question) == "works") verdict = "works";  // For another process, meanwhile.
    const bool is_final = verdict == "works" || !is_first;
    cache_.remember(when_to_retry, is_final ? "" : cat(std::time(nullptr) + kRetryDelay / 1s));
    cache_.remember(question, verdict);
  }
  is_proven_ = verdict == "works";
  if (!is_proven_) failure_ = printable(verdict);
}

Task<std::string> BootTrial::boot(Backend& backend, const image::Entry& image) const {
  const Media media{image};
  std::unique_ptr<Machine> machine;
  std::string problem = cat("no answer in ", time_limit_ / 1s, " s", time_setting_);
  try {
    const bool answered = co_await within(time_limit_, boot_and_greet(backend, media, machine));
    if (answered) co_return "works";
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure && error.fault() != Fault::BootFailed) throw;
    problem = error.what();
  }
  std::string finding;
  if (machine) finding = co_await machine->autopsy();
  co_return finding.empty() ? problem : finding;
}

}  // namespace cloche::backend
