// Whether a backend works on this host, which only a real boot can tell. The answer is remembered
// until the host restarts.
#pragma once

#include "backend/backend.h"
#include "io/mutex.h"

namespace cloche::backend {

class BootTrial {
 public:
  // `identity` describes everything that the outcome depends on, except the image. `time_setting`
  // is appended to the timeout message, to name the setting behind `time_limit`.
  BootTrial(const store::Store& cache, std::string identity, Duration time_limit,
            std::string time_setting = "");

  // Boots a guest, unless the answer is known.
  Task<> run(Backend& backend, const store::Entry& image);
  // What went wrong, if a trial has failed.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  Task<std::string> boot(Backend& backend, const store::Entry& image) const;

  const store::Store& cache_;
  std::string identity_;
  Duration time_limit_;
  std::string time_setting_;
  std::optional<std::string> failure_;
  bool has_passed_ = false;  // Once true, a failed boot is blamed on the image.
  Mutex mutex_;
};

}  // namespace cloche::backend
