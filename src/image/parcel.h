// An entry on its way to another host: each file compressed, and a list of checksums as sha256sum
// writes it. Exported images, released assets and the S3 cache all consist of these.
#pragma once

#include "image/store.h"

namespace cloche::image {

using Names = std::vector<std::string>;

// Writes PREFIX + NAME + .zst in `folder` for each of the files, and returns the list.
Task<std::string> wrap(const Entry& entry, Names names, fs::path folder, std::string prefix);

// "" if the list lacks the part.
std::string checksum_in(std::string_view list, std::string_view part);
// Throws ChecksumMismatch, whose message ends in `remedy`.
Task<> verify(int file, std::string checksum, std::string label, std::string remedy);

struct Parcel {
  std::string list, prefix;
  std::function<Task<Fd>(std::string part)> fetch;
  std::string remedy;  // For a part that is damaged.
};

// Nothing is decompressed before it has matched its checksum.
Task<Files> unwrap(const Store& store, const Parcel& parcel, Names names);

}  // namespace cloche::image
