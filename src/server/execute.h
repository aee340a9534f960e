// POST /execute
#pragma once

#include "server/exchange.h"
#include "server/service.h"

namespace cloche::server {

// It throws only if nothing has been sent, or the client has gone.
Task<> execute(Service& service, Exchange& exchange, const Caller& caller);

}  // namespace cloche::server
