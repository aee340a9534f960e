// Tells whether an old result was made with the options and uploads that a batch has now.
#pragma once

#include "api/specs.h"

namespace cloche::cli {

class OptionsDigest {
 public:
  // `defaults` are the batch's options. This reads their uploads and their recipe. The
  // batch's `own_files` are expected to grow, so they do not count if an upload has them.
  OptionsDigest(const RunSpec& defaults, const std::vector<fs::path>& own_files);

  // A short hash for each kind of option, as a line's request has them.
  [[nodiscard]] std::string of(const RunSpec& spec) const;
  // Names the first kind of option in which two digests differ.
  static std::string_view difference(std::string_view one, std::string_view other);

 private:
  std::string uploads_, recipe_;
};

}  // namespace cloche::cli
