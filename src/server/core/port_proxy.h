// Answers a request for a session's port with what the code that listens there says.
#pragma once

#include "server/core/exchange.h"
#include "server/core/service.h"

namespace cloche::server {

// The request needs the key of the session's owner, or the token of a signed URL.
Task<> serve_port(Service& service, Exchange& exchange, SessionPort port);
// For a request that has been admitted. `request` is its head, as the sandbox may see it. A `token`
// is given to the client as a cookie.
Task<> pass_to_port(Service& service, Exchange& exchange, const SessionPort& port,
                    const Caller& caller, http::Head request, const std::string& token);

}  // namespace cloche::server
