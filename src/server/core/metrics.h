// What /metrics shows, in Prometheus's text format.
#pragma once

#include "scheduler/dispatcher.h"

namespace cloche::server {

class Metrics {
 public:
  void count(const std::string& key, const Result& result, bool is_in_session);
  void count(const Error& error) { ++errors_[error.fault()]; }

  [[nodiscard]] std::string render(const Dispatcher& dispatcher, size_t sessions,
                                   size_t connections, uint64_t lost_audit_lines) const;

 private:
  class Histogram {
   public:
    void add(Duration duration);
    [[nodiscard]] std::string render(std::string_view name, std::string_view help) const;

   private:
    static constexpr auto kBounds = std::to_array(
        {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0});
    std::array<uint64_t, kBounds.size()> at_most_{};
    uint64_t count_ = 0;
    double sum_ = 0;
  };

  std::map<std::pair<std::string, Status>, uint64_t> runs_;
  std::map<std::string, double> cpu_seconds_;
  std::map<Start, uint64_t> starts_;
  std::map<Fault, uint64_t> errors_;
  Histogram total_, queue_;
};

}  // namespace cloche::server
