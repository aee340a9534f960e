// What the handlers of E2B's routes work with.
#pragma once

#include "io/mutex.h"
#include "server/core/call.h"
#include "server/e2b/builds.h"
#include "server/e2b/usage_log.h"

namespace cloche::server::e2b {

class Request : public Call {
 public:
  Request(Service& service, Exchange& exchange, const Caller& caller, Builds& builds,
          UsageLog& usage)
      : Call(service, exchange, caller), builds(builds), usage(usage) {}

  Builds& builds;
  UsageLog& usage;
  // Set if the path names a sandbox, or the request goes to one.
  std::shared_ptr<Session> session;

  // A segment of the path, without its escapes.
  [[nodiscard]] std::string segment(size_t index) const;
  [[nodiscard]] Templates templates() const { return {service.engine, caller}; }
  // A 204 has no body.
  Task<> reply(int status, const boost::json::value& body = {}, http::Fields more = {});

  // The next part of a streamed reply. Several tasks may call it at once.
  Task<> send(std::string bytes, std::string_view type, bool is_last = false);
  // Sends `bytes` whenever nothing has been sent for that long. It never returns.
  Task<> keep_alive(std::string bytes, std::string_view type, Duration interval);

 private:
  Mutex sending_;
  Clock::time_point last_sent_ = Clock::now();
};

struct Route {
  std::string_view method;
  std::string_view path;  // A name in braces stands for any one segment.
  Task<> (*handle)(Request& request) = nullptr;
  std::vector<std::string_view> parameters;
};
using Routes = std::vector<Route>;

// Those of the API, which need a key.
Routes sandbox_routes();
Routes listing_routes();
Routes template_routes();
// It needs the signature that another route has given out. Nothing unless that is right.
std::optional<std::string> uploader_of(const Exchange& exchange, const Builds& builds);

// Those of a sandbox, which need its token: E2B's daemon `envd`, and its code interpreter.
Routes process_routes();
Routes path_routes();
Routes watch_routes();
Routes file_routes();
Routes interpreter_routes();
// True if the request's URL has been signed with this sandbox's token. Throws if it has expired.
bool is_signed_for(const Exchange& exchange, const SessionSpec& spec);

// What every description of a sandbox has.
boost::json::object identify(const SessionInfo& session);

}  // namespace cloche::server::e2b
