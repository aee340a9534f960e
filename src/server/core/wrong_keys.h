// Bounds how fast one address can guess keys.
//
// Past the bound, a right guess must be refused like a wrong one, or guessing would still work.
// Callers may share an address, as behind a proxy, so there are two exceptions: a wrong key that is
// only repeated does not count, and a right key that is too long to guess is never refused.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "base/clock.h"

namespace cloche::server {

class WrongKeys {
 public:
  // To be called for each secret that is offered. Throws QuotaExceeded.
  void check(const std::string& address, std::string_view secret, bool is_right);

 private:
  struct Guess {
    Clock::time_point time;
    std::string digest;
  };
  std::map<std::string, std::deque<Guess>> recent_;  // By network.
};

}  // namespace cloche::server
