// Counts a batch's results, and shows on stderr how far it is.
#pragma once

#include <boost/json/object.hpp>
#include <map>

#include "base/async.h"

namespace cloche::cli {

class Tally {
 public:
  enum class Style : uint8_t { Quiet, Lines, Bar };
  explicit Tally(Style style) : style_(style) {}

  // `is_old` if it is from an earlier attempt.
  void count(const boost::json::object& result, std::optional<double> part_done, bool is_old);
  // Redraws. It ends only by cancellation.
  Task<> show();
  // Comes before any other line on stderr.
  void clear();
  void summarize();

  [[nodiscard]] bool has_errors() const { return outcomes_.contains("error"); }

 private:
  [[nodiscard]] std::string counts() const;
  [[nodiscard]] std::string pace() const;

  Style style_;
  std::map<std::string, uint64_t> outcomes_;
  uint64_t old_ = 0, new_ = 0, errors_shown_ = 0;
  std::string last_bad_line_;
  std::optional<double> part_done_;
  Clock::time_point began_ = Clock::now();
  bool is_drawn_ = false;
};

}  // namespace cloche::cli
