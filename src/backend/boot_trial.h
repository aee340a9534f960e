// Whether a backend works on this host, which only a real boot can tell. The answer is remembered
// until the host restarts.
#pragma once

#include "backend/backend.h"

namespace cloche::backend {

class BootTrial {
 public:
  // `subject` names all that the answer depends on, besides the image. `time_limit` is followed
  // by `time_setting` in a message.
  BootTrial(const image::Store& cache, std::string subject, Duration time_limit,
            std::string time_setting = "");

  // Boots a guest, unless the answer is known.
  Task<> run(Backend& backend, const image::Entry& image);
  // What went wrong, if a trial has failed.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  Task<std::string> boot(Backend& backend, const image::Entry& image) const;

  const image::Store& cache_;
  std::string subject_;
  Duration time_limit_;
  std::string time_setting_;
  std::optional<std::string> failure_;
  bool is_proven_ = false;  // From then on, a failure is the image's.
  bool is_running_ = false;
  Condition ended_;
};

}  // namespace cloche::backend
