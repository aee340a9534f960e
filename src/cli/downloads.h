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
  // What takes the place of a name's first part: another name, or "" for nothing. Unset keeps it.
  std::optional<std::string> rename;
};

// With several sources, LOCAL is always a folder, and each source gets a numbered one inside.
Download parse_download(std::string_view text, bool several_sources);

// To be called before the run, whose files would otherwise be lost.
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
