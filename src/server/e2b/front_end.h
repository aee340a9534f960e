// Serves E2B's SDKs, over the server's own sessions, keys and quotas.
//
// E2B has an API, and in each sandbox a daemon and a code interpreter, each on a port. Here one
// server answers for all three. A request for a sandbox names it in its Host, or in two headers.
#pragma once

#include "server/e2b/request.h"

namespace cloche::server::e2b {

class FrontEnd {
 public:
  explicit FrontEnd(Service& service);

  // Runs the background tasks. It ends only by cancellation.
  Task<> maintain() { return both(builds_.maintain(), usage_.maintain(service_.sessions)); }
  // False, with nothing read or written, if the request is not one of E2B's.
  Task<bool> answer(Exchange& exchange);

 private:
  Task<bool> route(Exchange& exchange);
  Task<> serve_api(Exchange& exchange);
  Task<bool> serve_sandbox(Exchange& exchange, SessionPort port, bool is_by_host);
  [[nodiscard]] SessionPort signer_of(const Exchange& exchange) const;
  Task<> enter(Exchange& exchange, const Caller& caller, const SessionPort& port);
  Task<std::shared_ptr<Session>> find(std::string id, const Caller& caller);
  Task<> handle(const Route& route, Exchange& exchange, const Caller& caller, std::string sandbox);

  Service& service_;
  Builds builds_{service_};
  UsageLog usage_;
  Routes api_, envd_, interpreter_;
};

}  // namespace cloche::server::e2b
