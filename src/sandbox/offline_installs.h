// Tells the caller how to get packages when the code has tried to fetch them with no network.
#pragma once

#include "api/result.h"

namespace cloche {

// It knows pip, uv and npm by their messages, and so misses a failure that the code has hidden.
void warn_of_offline_install(const net::Access& network, Result& result);

}  // namespace cloche
