// How a secret gets from its placeholder, which the code has, into a request's headers.
#pragma once

#include "http/parser.h"
#include "net/access.h"
#include "net/mask.h"
#include "net/policy.h"

namespace cloche::net {

// The value of the secret's variable in the guest. It is of no use outside the sandbox.
std::string placeholder_for(std::string_view name);

// An entry of a secret's `hosts`. It has a port, by default that of HTTPS. Throws InvalidRequest.
Domain secret_host(std::string_view text, std::string_view name);

// Puts the values in place of their placeholders in the head's lines, also inside Basic
// credentials. It adds to `mask` each form in which it has sent a value. Throws Refusal if the head
// asks for a value that is not known.
void insert_secrets(const Secrets& secrets, http::Head& head, Mask& mask);

}  // namespace cloche::net
