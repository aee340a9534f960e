// A quick scan of the text of the code, for whoever reads the result or the audit log. It is easy
// to evade, and so never blocks anything.
#pragma once

#include <string>
#include <vector>

#include "api/warning.h"
#include "wire/messages.h"

namespace cloche {

// A warning for each kind of risky call, at its first line. None quotes the code.
std::vector<Warning> advice_on(std::string_view code, wire::Language language);

}  // namespace cloche
