// Counts a batch's results, and shows on stderr how far it is.
#pragma once

#include <boost/json/object.hpp>
#include <map>

#include "cli/batch/pass_rates.h"
#include "io/async.h"

namespace cloche::cli {

class Tally {
 public:
  enum class Style : uint8_t { Quiet, Lines, Bar };
  static constexpr const char* kErrorOutcome = "could not run";
  explicit Tally(Style style) : style_(style) {}

  // `is_old` is true if the result is from an earlier attempt.
  void count(const boost::json::object& result, std::optional<double> part_done, bool is_old);
  // Shows the progress at regular intervals. It ends only by cancellation.
  Task<> show();
  // Erases the progress bar. Call this before writing any other line to stderr.
  void clear();
  void summarize();

  [[nodiscard]] bool has_errors() const { return outcomes_.contains(kErrorOutcome); }

 private:
  [[nodiscard]] std::string counts() const;
  [[nodiscard]] std::string pace() const;

  Style style_;
  std::map<std::string, uint64_t> outcomes_;
  PassRates pass_rates_;
  uint64_t old_ = 0, old_ran_ = 0, new_ = 0, errors_shown_ = 0;
  std::string last_bad_line_;
  std::optional<double> part_done_;
  Clock::time_point began_ = Clock::now();
  bool is_drawn_ = false;
};

}  // namespace cloche::cli
