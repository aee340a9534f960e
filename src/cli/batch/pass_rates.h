// pass@k: the chance that at least one of k samples for a problem is accepted.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace cloche::cli {

class PassRates {
 public:
  void count(const std::string& problem, bool is_accepted);
  // A line with each usual k that every problem has enough samples for; "" if there are none.
  [[nodiscard]] std::string summary() const;

 private:
  struct Samples {
    uint64_t all = 0, accepted = 0;
  };

  [[nodiscard]] double mean_at(uint64_t k) const;

  std::map<std::string, Samples> problems_;
};

}  // namespace cloche::cli
