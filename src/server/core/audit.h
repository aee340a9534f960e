// A JSON line for each run, and for each event in a session's life. docs/service.md describes the
// fields.
#pragma once

#include <boost/json/object.hpp>

#include "api/result.h"
#include "api/specs.h"
#include "base/error.h"
#include "base/progress.h"
#include "config/config.h"
#include "io/async.h"
#include "session/info.h"

namespace cloche::server {

// A reader that stalls must not stall the server, so lines wait in a bounded buffer.
class Audit {
 public:
  struct Subject {
    std::string key;
    Origin origin;
    const SandboxSpec& sandbox;
    const ExecSpec& exec;
    std::optional<Language> language = sandbox.language;  // A command has none.
    std::vector<std::string> packages = sandbox.packages;
    std::string session;
  };

  Audit(const Config::Service& settings, Progress progress);
  // Opens the file again by its name, as after a rotation.
  void reopen();

  void record(const Subject& subject, const Result& result);
  // For packages that a session has got, which may have run code of their own.
  void record_installation(const Subject& subject);
  // Only the error's code is kept: its message may quote the request.
  void record(const Subject& subject, const Error& error);

  void record_start(const Subject& subject);
  // `event` is "opened", or one of SessionListener's. No call is behind the latter.
  void record(std::string_view event, const SessionInfo& session, std::string_view cause = "",
              const Origin& origin = {});

  // Writes the buffered lines to the log. It ends only by cancellation.
  Task<> write_loop();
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
