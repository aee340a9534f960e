// The default image as files to publish, for hosts that download it instead of building it.
//
//   cloche-ARCH-NAME.zst       a bundle's parts
//   cloche-ARCH-recipe         which recipe they were built from
//   cloche-ARCH-SHA256SUMS     the checksum list
#pragma once

#include "store/bundle.h"
#include "store/settings.h"

namespace cloche::image {

struct Release {
  store::Key key;
  store::Names names;
  std::string architecture;
};

// Returns the path of the checksum list.
Task<fs::path> write_release(const Release& release, const store::Entry& image, fs::path folder);
Task<store::Files> download_release(const Release& release, const store::Settings& settings,
                                    const store::Store& store, Progress progress);

}  // namespace cloche::image
