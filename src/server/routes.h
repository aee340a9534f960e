#pragma once

#include "server/exchange.h"
#include "server/service.h"

namespace cloche::server {

// Answers a request whose head has been read, with an error if need be. It throws if the client has
// gone.
Task<> answer(Service& service, Exchange& exchange);

}  // namespace cloche::server
