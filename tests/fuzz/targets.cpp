#include "targets.h"

#include <algorithm>

namespace cloche::fuzz {

bool Target::accepts(std::string_view input) const {
  try {
    check(input);
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    ensure(error.fault() != Fault::HostFailure, "the host is not blamed");
    ensure(is_utf8(message) && std::ranges::none_of(message, [](uint8_t c) { return c < ' '; }),
           "a refusal is one line of text");
    return false;
  }
}

std::vector<Target> all_targets() {
  std::vector<Target> targets = from_guests();
  for (const auto more : {from_users, from_e2b, through_proxy})
    std::ranges::move(more(), std::back_inserter(targets));
  return targets;
}

}  // namespace cloche::fuzz
