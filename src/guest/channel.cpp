#include "guest/channel.h"

// clang-format off: the second needs the first.
#include <sys/socket.h>
#include <linux/vm_sockets.h>
// clang-format on
#include <unistd.h>

#include <thread>

#include "base/clock.h"
#include "base/error.h"

namespace cloche::guest {

Channel Channel::on_stdin() {
  Channel channel;
  channel.stream_ = Fd(check(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "take the channel"));
  set_nonblocking(channel.fd());
  channel.host_can_reconnect_ = false;
  return channel;
}

Channel Channel::on_virtio_port(Fd port) {
  Channel channel;
  channel.stream_ = std::move(port);
  return channel;
}

Channel Channel::on_vsock(uint32_t port) {
  Channel channel;
  channel.listener_ = Fd(check(socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  const int listener = channel.listener_.get();
  const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_ANY};
  check(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), "bind");
  check(listen(listener, 1), "listen");
  channel.await_host();
  return channel;
}

std::string Channel::read() {
  std::optional<std::string> bytes = "";
  try {
    bytes = read_some(stream_.get());
  } catch (const Error& error) {
    if (error.system_error() != ENOTCONN) throw;  // vsock reports a reset as ENOTCONN.
  }
  if (bytes == "") await_host();
  return bytes.value_or("");
}

void Channel::await_host() {
  if (!host_can_reconnect_) fail(Fault::GuestFailure, "the host has gone");
  // A virtio port reads as end of file while the host is not attached.
  if (!listener_) return std::this_thread::sleep_for(1ms);
  // Each snapshot breaks a vsock connection, in the original and in its clones.
  for (sockaddr_vm peer{}; peer.svm_cid != VMADDR_CID_HOST;) {
    socklen_t size = sizeof(peer);
    stream_ = Fd(check(accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer), &size,
                               SOCK_NONBLOCK | SOCK_CLOEXEC),
                       "accept the host"));
  }
}

}  // namespace cloche::guest
