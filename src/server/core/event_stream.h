// A response of JSON lines, one for each event.
#pragma once

#include <array>
#include <boost/json/object.hpp>

#include "api/json/schema.h"
#include "server/core/exchange.h"
#include "wire/archive.h"
#include "wire/messages.h"

namespace cloche::server {

// Nothing is sent before the first event, so an early error can still have its own status.
class EventStream {
 public:
  // `stop` is set if the client has gone. Events are then dropped.
  EventStream(Exchange& exchange, Latch& stop) : exchange_(exchange), stop_(stop) {}

  void push(std::string_view name, boost::json::object fields = {});
  // Holds back the start of a character until the rest comes.
  void push_output(wire::Stdio stdio, std::string_view bytes);
  // Waits until the client has taken most of what was pushed.
  Task<> until_room();

  [[nodiscard]] bool has_begun() const { return has_begun_; }
  void close(std::string_view name, std::string_view fields_as_json);

  // Writes until the stream is closed. Silences get heartbeats.
  Task<> write_loop();

 private:
  void append(std::string_view name, std::string_view fields_as_json);
  void release(wire::Stdio stdio, size_t size);

  Exchange& exchange_;
  Latch& stop_;
  std::string pending_;
  std::array<std::string, 3> held_back_;
  bool has_begun_ = false;
  bool is_closed_ = false;
  bool is_broken_ = false;
  Condition changed_;
};

// Passes downloads on as events, and so holds none of them.
class DownloadRelay : public wire::ArchiveVisitor {
 public:
  explicit DownloadRelay(EventStream& events) : events_(events) {}

 private:
  void begin(const wire::Entry& entry) override;
  void content(std::string_view bytes) override;
  void end() override { events_.push("download_end"); }

  EventStream& events_;
};

// The schema of a stream's events, except for the last.
Schema progress_schema();

}  // namespace cloche::server
