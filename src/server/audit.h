// A JSON line for each run. docs/service.md describes the fields.
#pragma once

#include <boost/json/object.hpp>

#include "base/async.h"
#include "base/error.h"
#include "base/progress.h"
#include "engine/request.h"
#include "engine/result.h"

namespace cloche::server {

// A reader that stalls must not stall the server, so lines wait in a bounded buffer.
class Audit {
 public:
  struct Subject {
    std::string key, peer;
    const Request& request;
    std::string session;
    bool is_command = false;
    std::vector<std::string> packages = request.packages;
  };

  Audit(const Config::Service& settings, Progress progress);
  // Opens the file again by its name, as after a rotation.
  void reopen();

  void record(const Subject& subject, const Result& result);
  // For packages that a session has got, which may have run code of their own.
  void record_installation(const Subject& subject);
  // Only the error's code is kept: its message may quote the request.
  void record(const Subject& subject, const Error& error);

  // Writes the lines. It ends only by cancellation.
  Task<> pump();
  Task<> until_written();
  [[nodiscard]] uint64_t lost() const { return lost_; }

 private:
  [[nodiscard]] bool includes(std::string_view part) const;
  [[nodiscard]] boost::json::object begin_line(const Subject& subject) const;
  void add(const boost::json::object& line);
  void lose(uint64_t lines, std::string_view cause);

  const Config::Service& settings_;
  Progress progress_;
  std::shared_ptr<Fd> file_;  // Null if there is no log.
  std::string pending_;
  bool is_writing_ = false;
  bool is_losing_ = false;
  uint64_t lost_ = 0;
  Condition changed_;
};

}  // namespace cloche::server
