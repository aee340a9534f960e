// The default image as files to publish, for hosts that download it instead of building it.
//
//   cloche-ARCH-NAME.zst       a parcel's parts
//   cloche-ARCH-recipe         which recipe they were built from
//   cloche-ARCH-SHA256SUMS     the list
#pragma once

#include "image/parcel.h"
#include "image/settings.h"

namespace cloche::image {

struct Release {
  Key key;
  Names names;
  std::string architecture;
};

// Returns the path of the list.
Task<fs::path> write_release(const Release& release, const Entry& image, fs::path folder);
Task<Files> download_release(const Release& release, const Settings& settings, const Store& store,
                             Progress progress);

}  // namespace cloche::image
