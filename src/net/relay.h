// Carries a TCP connection between a guest and a peer of the host's.
#pragma once

#include "io/stream.h"
#include "net/inspector.h"
#include "wire/link.h"

namespace cloche::net {

// Returns when both directions have ended, or the inspector, which may be null, finds a violation.
// `on_sent` is called once the guest has nothing more to send, unless this ends before that.
Task<> relay(Stream& guest, Stream& peer, Inspector* inspector, std::function<void()> on_sent);

// A lack of descriptors costs one connection, and not the sandbox.
Task<> isolate_failure(Task<> connection);
// A connection's job does not use its other streams, so they must not be a way to fill the host's
// memory.
void close_spare_streams(wire::Job& job);

}  // namespace cloche::net
