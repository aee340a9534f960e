#include "cli/batch/pass_rates.h"

#include <cmath>
#include <set>

#include "base/text.h"

namespace cloche::cli {

void PassRates::count(const std::string& problem, bool is_accepted) {
  Samples& samples = problems_[problem];
  ++samples.all;
  samples.accepted += is_accepted ? 1 : 0;
}

// The unbiased estimator of Chen et al., "Evaluating Large Language Models Trained on Code" (2021).
double PassRates::mean_at(uint64_t k) const {
  double sum = 0;
  for (const auto& [problem, samples] : problems_) {
    double all_fail = 1;
    for (uint64_t drawn = 0; drawn < k && all_fail > 0; ++drawn) {
      all_fail *= static_cast<double>(samples.all - samples.accepted - drawn) /
                  static_cast<double>(samples.all - drawn);
    }
    sum += 1 - all_fail;
  }
  return sum / static_cast<double>(problems_.size());
}

std::string PassRates::summary() const {
  if (problems_.empty()) return "";
  uint64_t fewest = UINT64_MAX;
  for (const auto& [problem, samples] : problems_) fewest = std::min(fewest, samples.all);
  std::vector<std::string> parts;
  for (const uint64_t k : std::set<uint64_t>{1, 5, 10, 100, fewest}) {
    if (k <= fewest) parts.push_back(cat("pass@", k, ' ', std::round(mean_at(k) * 1000) / 10, '%'));
  }
  return cat(problems_.size(),
             problems_.size() == 1 ? " problem: " : " problems: ", join(parts, ", "));
}

}  // namespace cloche::cli
