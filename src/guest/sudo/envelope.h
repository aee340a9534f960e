// A message on a Unix socket that carries descriptors or credentials.
#pragma once

#include <sys/socket.h>

#include <array>

namespace cloche::guest::sudo {

// One byte, with room for the descriptors and for the credentials that the kernel adds.
struct Envelope {
  Envelope() = default;
  Envelope(const Envelope&) = delete;

  // The data of the first control message of that type, or null.
  template <class Data>
  const Data* find(int type) {
    for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr;
         part = CMSG_NXTHDR(&header, part)) {
      if (part->cmsg_type == type && part->cmsg_len == CMSG_LEN(sizeof(Data)))
        return reinterpret_cast<const Data*>(CMSG_DATA(part));
    }
    return nullptr;
  }

  using Stdio = std::array<int, 3>;
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(Stdio))> room{};
  msghdr header{.msg_iov = &content,
                .msg_iovlen = 1,
                .msg_control = room.data(),
                .msg_controllen = room.size()};
};

}  // namespace cloche::guest::sudo
