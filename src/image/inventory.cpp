#include "image/inventory.h"

#include "base/text.h"

namespace cloche::image {

std::vector<Package> packages_in(int inventory) {
  constexpr size_t kLargestInventory = 4 * kMiB;
  const std::string text = to_utf8(read_at(inventory, 0, kLargestInventory));
  std::vector<Package> packages;
  for (const std::string_view line : split(text, '\n')) {
    if (const auto words = split(line, ' '); words.size() == 3)
      packages.push_back({std::string(words[0]), std::string(words[1]), std::string(words[2])});
  }
  return packages;
}

}  // namespace cloche::image
