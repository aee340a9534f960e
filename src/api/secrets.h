// Checks a request's secrets, and gives it those of the operator's that it names. No error here
// quotes a value.
#pragma once

#include "api/ceilings.h"

namespace cloche {

inline constexpr size_t kMostSecrets = 32;
inline constexpr size_t kMostSecretHosts = 32;

// These two throw InvalidRequest.

// The value may be missing.
void check_secret_form(const std::string& name, const net::Secret& secret);
// For a new request, which must have every value.
void resolve_secrets(net::Secrets& secrets, const Ceilings& ceilings);

// One that the operator has removed keeps its hosts, and loses its value.
void update_operators_secrets(net::Secrets& secrets, const Ceilings& ceilings);

}  // namespace cloche
