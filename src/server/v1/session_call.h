// What the routes beneath /v1/sessions share.
#pragma once

#include "server/core/call.h"
#include "server/v1/routes.h"

namespace cloche::server {

// A call on the session that its path names.
class SessionCall : public Call {
 public:
  SessionCall(Service& service, Exchange& exchange, const Caller& caller)
      : Call(service, exchange, caller),
        session(service.sessions.find(exchange.segment(2), caller.tenant)) {}

  const std::shared_ptr<Session> session;

  // The number that follows `commands` or `calls` in the path.
  [[nodiscard]] uint64_t number() const;
};

// A call on a session's files, whose query may name a `user` and a `cwd`.
class FileCall : public SessionCall {
 public:
  FileCall(Service& service, Exchange& exchange, const Caller& caller);

  // Checks a path of the request, and makes it absolute.
  [[nodiscard]] std::string resolve(std::string_view field, const std::string& path) const;

  std::string user;
  wire::Folders folders;
};
Routes with_file_parameters(Routes routes);

inline double seconds_of(Duration time) { return std::round(in_seconds(time) * 1000) / 1000; }
boost::json::object describe(const SessionInfo& session);
// With its usage.
boost::json::object describe(const Session& session);
Schema session_schema();
Schema sessions_schema();
// The schema of an empty reply.
inline Schema done_schema() { return reply_schema({}).named("Done"); }

Schema::Properties::value_type hold_parameter();
bool wants_hold(const Call& call);
// Ends the sessions when the client hangs up. It throws SessionEnded once all of them have gone.
Task<boost::json::object> hold(Call& call, std::vector<std::shared_ptr<Session>> sessions);

// Adds a stream's exact bytes, and to `truncated` its true size if that is more.
void add_stream(boost::json::object& reply, const char* name, std::string_view bytes, uint64_t size,
                bool is_cut);
Schema position_schema();
// The schema of a reply that has stdout and stderr.
Schema output_schema();

}  // namespace cloche::server
