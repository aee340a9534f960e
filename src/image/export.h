// An image as one file: a tar archive of cloche-image.toml, SHA256SUMS, and a bundle's parts.
#pragma once

#include "store/store.h"

namespace cloche::image {

// The file appears only when it is whole. Returns its SHA-256.
Task<std::string> export_image(const store::Store& store, const store::Entry& image, fs::path path);

// Empty if `archive` is not an exported image. `label` names the file in errors.
Task<store::Files> read_exported(const store::Store& store, int archive, std::string label);

}  // namespace cloche::image
