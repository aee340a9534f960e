// The two ways in which downloads reach a client.
#pragma once

#include "engine/request.h"
#include "server/event_stream.h"
#include "wire/pattern.h"

namespace cloche::server {

// Gathers the result's `downloads`. Past `capacity` bytes it throws TooMuch.
class DownloadCollector : public wire::ArchiveVisitor {
 public:
  DownloadCollector(const Request& request, uint64_t capacity)
      : request_(request), capacity_(capacity) {}
  [[nodiscard]] uint64_t size() const { return size_; }
  boost::json::object take() { return std::move(files_); }

 private:
  void begin(const wire::Entry& entry) override;
  void content(std::string_view bytes) override { content_ += bytes; }
  void end() override;

  const Request& request_;
  uint64_t capacity_;
  uint64_t size_ = 0;
  std::string path_;  // Empty for a folder.
  std::string content_;
  boost::json::object files_;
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
