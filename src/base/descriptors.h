// Passes descriptors to another process.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <string>

namespace cloche {

// Sends them on a Unix socket, along with at least one byte. Returns as sendmsg does.
template <size_t Count>
ssize_t send_descriptors(int socket, const std::array<int, Count>& fds, std::string bytes = {'\0'},
                         int flags = 0) {
  iovec content{bytes.data(), bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(fds))> room{};
  const msghdr header{.msg_iov = &content,
                      .msg_iovlen = 1,
                      .msg_control = room.data(),
                      .msg_controllen = room.size()};
  cmsghdr* rights = CMSG_FIRSTHDR(&header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof(fds)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), fds.data(), sizeof(fds));
  return sendmsg(socket, &header, flags | MSG_NOSIGNAL);
}

}  // namespace cloche
