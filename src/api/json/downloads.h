#pragma once

#include <boost/json/object.hpp>

#include "api/specs.h"

namespace cloche {

// A file is named as in `changed_files`: from the home if it is there.
std::string download_name(std::string path);

// Gathers the result's `downloads`. Past `capacity` bytes it throws DownloadLimitError.
class DownloadCollector : public wire::ArchiveVisitor {
 public:
  DownloadCollector(const RunSpec& run, uint64_t capacity,
                    std::string_view limit = "max_response_mb")
      : patterns_(run.files.downloads),
        has_usual_folders_(!run.sandbox.root && run.sandbox.cwd.empty()),
        capacity_(capacity),
        limit_(limit) {}
  [[nodiscard]] uint64_t size() const { return size_; }
  boost::json::object take() { return std::move(files_); }

 private:
  void begin(const wire::Entry& entry) override;
  void content(std::string_view bytes) override { content_ += bytes; }
  void end() override;

  std::vector<std::string> patterns_;
  bool has_usual_folders_;
  uint64_t capacity_;
  std::string_view limit_;  // The name of the limit, for messages.
  uint64_t size_ = 0;
  std::string path_;  // Empty for a folder.
  std::string content_;
  boost::json::object files_;
  std::map<std::string, std::string> paths_;  // Each file's path, by its key in `files_`.
};

}  // namespace cloche
