// A light look at the text of the code, for whoever reads the result or the audit log. It is easy
// to evade, and so never blocks anything.
#pragma once

#include <string>
#include <vector>

#include "wire/messages.h"

namespace cloche {

// A warning for each kind of risky call, at its first line. None quotes the code.
std::vector<std::string> advice_on(std::string_view code, wire::Language language);

// Tells these from the warnings about a run.
inline bool is_advice(std::string_view warning) { return warning.starts_with("line "); }

}  // namespace cloche
