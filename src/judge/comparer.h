// Compares a program's output with what is expected as it arrives, in constant memory.
#pragma once

#include "api/specs.h"

namespace cloche {

class Comparer {
 public:
  // `expected` must outlive it.
  Comparer(std::string_view expected, Comparison comparison);

  void feed(std::string_view bytes);
  // Where the output differs; "" if it does not. It never quotes what was expected.
  std::string finish();

 private:
  void feed_exact(std::string_view bytes);
  void take_expected_token();
  void end_token();
  [[nodiscard]] bool is_close_number() const;

  std::string_view rest_;  // Of what is expected.
  Comparison comparison_;
  std::string difference_;
  uint64_t count_ = 0;  // The bytes or the tokens so far.

  std::string_view wanted_;  // For the current token.
  uint64_t size_ = 0;        // Of the current token, so far.
  bool is_prefix_ = true;    // Of `wanted_`.
  std::string head_;         // Enough of it to hold any number.
};

}  // namespace cloche
