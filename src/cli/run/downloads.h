// Where downloads land on this host.
#pragma once

#include <vector>

#include "wire/extractor.h"

namespace cloche::cli {

// One --download. It follows `cp -r`: a single path lands inside LOCAL if that is a folder, and
// becomes LOCAL otherwise. The matches of a glob always land inside it.
struct Download {
  std::string pattern;
  fs::path folder;
  // Replaces the first component of each name; "" removes it. If unset, names are unchanged.
  std::optional<std::string> rename;
};

// With several sources, LOCAL is always a folder, and each source gets a numbered one inside.
Download parse_download(std::string_view text, bool several_sources);

// Call this before the run, so that an unwritable folder does not lose the run's files.
void check_writable(const fs::path& folder, std::string_view option);

class DownloadWriter : public wire::Extractor {
 public:
  DownloadWriter(const std::vector<Download>& downloads, std::string subfolder)
      : downloads_(downloads), subfolder_(std::move(subfolder)) {}

 private:
  std::optional<Place> place(const wire::Entry& entry) override;

  const std::vector<Download>& downloads_;
  std::string subfolder_;
};

}  // namespace cloche::cli
