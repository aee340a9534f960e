// An image as one file: a tar archive of cloche-image.toml, SHA256SUMS, and a parcel's parts.
#pragma once

#include "image/store.h"

namespace cloche::image {

// The file appears only when it is whole. Returns its SHA-256.
Task<std::string> export_image(const Store& store, const Entry& image, fs::path path);

// Empty if it is some other kind of file. `label` is what errors call it.
Task<Files> read_exported(const Store& store, int archive, std::string label);

}  // namespace cloche::image
