// The two ways in which downloads reach a client.
#pragma once

#include "engine/request.h"
#include "server/event_stream.h"
#include "wire/pattern.h"

namespace cloche::server {

// A file is named as in `changed_files`: from the home if it is there.
std::string download_name(std::string path);

// Gathers the result's `downloads`. Past `capacity` bytes it throws TooMuch.
class DownloadCollector : public wire::ArchiveVisitor {
 public:
  DownloadCollector(const Request& request, uint64_t capacity,
                    std::string_view limit = "max_response_mb")
      : request_(request), capacity_(capacity), limit_(limit) {}
  [[nodiscard]] uint64_t size() const { return size_; }
  boost::json::object take() { return std::move(files_); }

 private:
  void begin(const wire::Entry& entry) override;
  void content(std::string_view bytes) override { content_ += bytes; }
  void end() override;

  const Request& request_;
  uint64_t capacity_;
  std::string_view limit_;  // Its name.
  uint64_t size_ = 0;
  std::string path_;  // Empty for a folder.
  std::string content_;
  boost::json::object files_;
  std::map<std::string, std::string> paths_;  // By their keys there.
};

// Passes them on as events, and so holds none of them.
class DownloadRelay : public wire::ArchiveVisitor {
 public:
  explicit DownloadRelay(EventStream& events) : events_(events) {}

 private:
  void begin(const wire::Entry& entry) override;
  void content(std::string_view bytes) override;
  void end() override { events_.push("download_end"); }

  EventStream& events_;
};

}  // namespace cloche::server
