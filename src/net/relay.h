// Carries a TCP connection between a socket of the host's and a job in the guest.
#pragma once

#include "net/inspector.h"
#include "wire/link.h"

namespace cloche::net {

// Returns when both directions have ended, or the inspector, which may be null, has an objection.
// `on_sent` is called once the guest has nothing more to send, unless this ends before that.
Task<> relay(wire::Job& job, int socket, Inspector* inspector, std::function<void()> on_sent);

// A lack of descriptors costs one connection, and not the sandbox.
Task<> on_its_own(Task<> connection);
// They are not used, and so must not be a way to fill the host's memory.
void close_spare_streams(wire::Job& job);

}  // namespace cloche::net
