// One of E2B's sandboxes: a detached session whose annotation has what is described here.
#pragma once

#include "server/e2b/template.h"
#include "session/session.h"
#include "wire/pattern.h"

namespace cloche::server::e2b {

// One of the code interpreter's. Those of the languages themselves are not kept.
struct Context {
  std::string id, language, cwd;
};

struct Annotation {
  std::string template_id;
  double started = 0;     // Unix seconds, to the millisecond.
  int64_t timeout = 300;  // The one that it gets when it resumes by itself.
  bool auto_pause = false, auto_resume = false, is_public = true;
  // Whether a pause at the timeout keeps the memory, and whether the next resume has it.
  bool auto_pause_memory = true, has_memory = true;
  Defaults defaults;
  std::vector<Context> contexts;

  static Annotation of(const SessionSpec& spec);
  [[nodiscard]] std::string to_text() const;
};

inline bool is_sandbox(const SessionInfo& session) { return !session.spec.annotation.empty(); }
// As E2B means it. The server may also pause a session that is running in that sense, and then
// wakes it for any call.
inline bool is_paused(const SessionInfo& session) {
  return session.spec.pause_at && in_seconds(session.age) >= session.spec.pause_at;
}
// `purpose` is "envd" or "traffic".
std::string token_for(const SessionSpec& spec, std::string_view purpose);

// From now. The sandbox then ends or pauses, as its annotation says.
Task<> set_timeout(Session& session, int64_t seconds, const Ceilings& ceilings);
Task<> resume(Session& session, int64_t timeout, const Ceilings& ceilings);

// The request for a session that runs this template, but for its image and its network.
boost::json::object request_for(const Template& source, const Ceilings& ceilings);

// The folders of a command or a file operation. `user` is never empty.
wire::Folders folders_of(const Defaults& defaults, const std::string& user);
// It has the session's limits, and no timeout. It throws InvalidRequest.
CommandSpec command_for(const Session& session, const Defaults& defaults,
                        boost::json::object fields, const Ceilings& ceilings);
// The same for a line of shell.
CommandSpec script_for(const Session& session, const Defaults& defaults, const std::string& script,
                       const Ceilings& ceilings);
// Starts the template's start command, and waits until its ready command succeeds.
Task<> start_services(Session& session, Defaults defaults, const Ceilings& ceilings);

// As RFC 3339 has them, with milliseconds.
std::string time_text(double unix_time);
// Throws InvalidRequest.
double parse_time(const std::string& text);

}  // namespace cloche::server::e2b
