// Passes one request from a client to a server, and its response back, as a proxy does.
//
// Each message is parsed and written anew, so the two sides cannot disagree about where it ends.
// Bodies are streamed in both directions at once, and a WebSocket is relayed until it is closed.
#pragma once

#include "http/message.h"

namespace cloche::http {

inline constexpr size_t kLargestForwardedHead = 64 * kKiB;

// Changes a response on its way to the client.
class ResponseFilter {
 public:
  virtual ~ResponseFilter() = default;
  // Called just before a head is sent. Those with a status below 200 are not the last.
  virtual void edit(Head& head) = 0;
  // Takes a piece of the body or of the WebSocket, or "" at the end. It may hold bytes back, but
  // must not change their number.
  virtual std::string pass(std::string bytes) { return bytes; }
};

struct Forwarded {
  bool has_replied = false;  // If not, the client can still be sent an error.
  bool keeps_client = false, keeps_server = false;  // Each connection can take another request.
};

// `client` has just read the head of `request`, whose `target` and `lines` may have been changed
// since. `outcome` is valid even if this throws.
Task<> forward(Head request, Reader& client, Reader& server, ResponseFilter& filter,
               Forwarded& outcome);

}  // namespace cloche::http
