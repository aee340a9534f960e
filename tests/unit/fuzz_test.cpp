#include <random>

#include "../fuzz/targets.h"
#include "support.h"

namespace cloche::fuzz {
namespace {

std::string mutated(std::string bytes, std::mt19937& random) {
  for (auto changes = 1 + (random() % 3); changes > 0 && !bytes.empty(); --changes) {
    const size_t at = random() % bytes.size();
    const std::string part = bytes.substr(random() % bytes.size(), 1 + (random() % 8));
    switch (random() % 4) {
      case 0: bytes[at] = static_cast<char>(random()); break;
      case 1: bytes[at] = part[0]; break;
      case 2: bytes.insert(at, part); break;
      default: bytes.erase(at, part.size());
    }
  }
  return bytes;
}

TEST(Parsers, KeepTheirPromisesOnChangedInput) {
  for (const Target& target : all_targets()) {
    std::mt19937 random(1);
    for (const std::string& seed : target.seeds) {
      ASSERT_NO_THROW(target.check(seed)) << target.name;
      for (int round = 0; round < 1000; ++round) {
        const std::string input = mutated(seed, random);
        ASSERT_NO_THROW((void)target.accepts(input))
            << target.name << ": " << printable(input, kKiB);
      }
    }
  }
}

}  // namespace
}  // namespace cloche::fuzz
