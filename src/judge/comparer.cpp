#include "judge/comparer.h"

#include <algorithm>
#include <cmath>

namespace cloche {
namespace {

constexpr size_t kLongestNumber = 1024;
constexpr double kRounding = 1e-15;  // As doubles, 0.500001 and 0.5 differ by more than 1e-6.

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool is_integer(std::string_view text) { return text.find_first_of(".eE") == std::string::npos; }

// Removes and returns the bytes at the start that are spaces, or that are not.
std::string_view take_run(std::string_view& text, bool of_spaces) {
  const auto* end = std::ranges::find_if(text, [&](char c) { return is_space(c) != of_spaces; });
  const std::string_view run(text.begin(), end);
  text.remove_prefix(run.size());
  return run;
}

}  // namespace

Comparer::Comparer(std::string_view expected, Comparison comparison)
    : rest_(comparison.is_exact ? expected : without_bom(expected)), comparison_(comparison) {}

void Comparer::feed(std::string_view bytes) {
  if (comparison_.is_exact) return feed_exact(bytes);
  while (!bytes.empty() && difference_.empty()) {
    if (!take_run(bytes, true).empty()) end_token();
    const std::string_view piece = take_run(bytes, false);
    if (piece.empty()) continue;
    if (size_ == 0) take_expected_token();
    is_prefix_ = is_prefix_ && wanted_.substr(size_).starts_with(piece);
    if (comparison_.tolerance) head_ += piece.substr(0, kLongestNumber - head_.size());
    size_ += piece.size();
  }
}

void Comparer::feed_exact(std::string_view bytes) {
  if (!difference_.empty()) return;
  const size_t same = std::ranges::mismatch(bytes, rest_).in1 - bytes.begin();
  count_ += same;
  rest_.remove_prefix(same);
  if (same < bytes.size()) difference_ = cat("the output differs at byte ", count_ + 1);
}

void Comparer::take_expected_token() {
  take_run(rest_, true);
  wanted_ = take_run(rest_, false);
  is_prefix_ = true;
  head_.clear();
}

void Comparer::end_token() {
  if (size_ == 0 || !difference_.empty()) return;
  ++count_;
  if (wanted_.empty()) {
    difference_ = cat("the output should end before token ", count_);
  } else if ((!is_prefix_ || size_ != wanted_.size()) && !is_close_number()) {
    difference_ = cat("the output differs at token ", count_);
  }
  size_ = 0;
}

// Two integers must be the same: 1000000007 is within most tolerances of 1000000008.
bool Comparer::is_close_number() const {
  if (!comparison_.tolerance || size_ > head_.size() || (is_integer(head_) && is_integer(wanted_)))
    return false;
  const double given = parse_number<double>(head_).value_or(NAN);
  const double right = parse_number<double>(wanted_).value_or(NAN);
  return std::isfinite(right) && std::abs(given - right) <= (*comparison_.tolerance + kRounding) *
                                                                std::max(std::abs(right), 1.0);
}

std::string Comparer::finish() {
  if (!comparison_.is_exact) {
    end_token();
    take_run(rest_, true);
  }
  if (!difference_.empty() || rest_.empty()) return difference_;
  return cat("the output ends too soon, before ", comparison_.is_exact ? "byte " : "token ",
             count_ + 1);
}

}  // namespace cloche
