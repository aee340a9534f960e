// What every user of stream sockets needs. They are non-blocking.
#pragma once

#include "base/async.h"
#include "base/fd.h"

namespace cloche {

// It outlasts a lack of descriptors, and peers that leave before their turn.
Task<Fd> accept_from(int listener);
// Small writes go at once, and a peer that has vanished is noticed within two minutes.
void tune_tcp(const Fd& socket);
// The peer then learns of our end at once, and not only after it has read all that we sent.
void reset_on_close(const Fd& socket);
// Connects within `patience`. Returns 0, or the errno.
Task<int> connect_within(Duration patience, int socket, const void* address, size_t size);
// False if the peer has gone.
Task<bool> send_all(int socket, std::string_view bytes);

}  // namespace cloche
