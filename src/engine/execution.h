// Runs one program in a sandbox, trusting the agent with neither the clock nor the host's memory.
#pragma once

#include "engine/request.h"
#include "engine/result.h"
#include "engine/streams.h"
#include "wire/link.h"

namespace cloche {

// Fills in `result` as it goes. False if the guest overran its deadline, and so is of no more use.
Task<bool> execute(wire::Link& link, const Request& request, Streams& streams, Result& result);

}  // namespace cloche
