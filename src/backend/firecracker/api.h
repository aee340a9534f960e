// Firecracker's two sockets, as their client.
#pragma once

#include <boost/json/object.hpp>

#include "base/async.h"
#include "base/fd.h"

namespace cloche::backend::firecracker {

// These throw BootFailed, and leave it to the caller to bound the time.

// Waits for the socket to exist.
Task<Fd> dial(fs::path socket);

// One HTTP request. `action` is its method and path.
Task<> call(fs::path api, std::string action, boost::json::object body);

// Waits until the guest listens on that port, and returns the connection.
Task<Fd> dial_guest(fs::path vsock, uint32_t port);

}  // namespace cloche::backend::firecracker
