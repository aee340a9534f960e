// What must hold for any input to the parsers that we wrote. `./dev fuzz` gives these to libFuzzer,
// and the unit tests to a seeded mutator.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace cloche::fuzz {

struct Target {
  std::string name;
  void (*check)(std::string_view input);
  std::vector<std::string> seeds;

  // False if the parser refused the input, as it may. Any other exception is a bug.
  [[nodiscard]] bool accepts(std::string_view input) const;
};

std::vector<Target> from_guests();
std::vector<Target> from_users();
std::vector<Target> from_e2b();
std::vector<Target> through_proxy();
std::vector<Target> all_targets();

// As a stream may be cut anywhere. The size of the pieces follows from that of the whole.
inline void in_pieces(std::string_view input, const std::function<void(std::string_view)>& take) {
  const size_t step = 1 + (input.size() % 61);
  for (size_t at = 0; at < input.size(); at += step) take(input.substr(at, step));
}

inline void ensure(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(cat("not so: ", claim));
}

}  // namespace cloche::fuzz
