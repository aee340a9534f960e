// A cache entry packed for another host: each file compressed, and a checksum list in sha256sum's
// format. Exported images, released assets and the S3 cache all consist of bundles.
#pragma once

#include "store/store.h"

namespace cloche::store {

using Names = std::vector<std::string>;

// Writes PREFIX + NAME + .zst in `folder` for each of the files, and returns the checksum list.
Task<std::string> write_bundle(const Entry& entry, Names names, fs::path folder,
                               std::string prefix);

// "" if the list lacks the part.
std::string checksum_in(std::string_view list, std::string_view part);
// Throws ChecksumMismatch, whose message ends in `remedy`.
Task<> verify(int file, std::string checksum, std::string label, std::string remedy);

struct Bundle {
  std::string list, prefix;
  std::function<Task<Fd>(std::string part)> fetch;
  std::string remedy;  // For a part that is damaged.
};

// Nothing is decompressed before it has matched its checksum.
Task<Files> read_bundle(const Store& store, const Bundle& bundle, Names names);

}  // namespace cloche::store
