// Where a server is: HOST:PORT, http://..., https://..., or unix:PATH.
#pragma once

#include <string>

#include "base/fd.h"
#include "io/async.h"

namespace cloche::http {

struct Address {
  bool tls = false;
  std::string host, port;
  std::string prefix;       // The path that a proxy puts before the routes.
  std::string socket_path;  // "@name" is an abstract socket.

  // Throws InvalidConfig, calling the text `label`.
  static Address parse(std::string_view text, std::string_view label);

  [[nodiscard]] bool is_unix() const { return !socket_path.empty(); }
  [[nodiscard]] std::string authority() const;
  [[nodiscard]] std::string url() const;
};

// A non-blocking connection. Throws Unreachable.
Task<Fd> connect(Address address);

// Owns a listening socket, and the file of a Unix one.
class Listener {
 public:
  Listener(Address address, mode_t socket_mode);
  Listener(const Listener&) = delete;
  ~Listener();

  // With the port that was really bound.
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] bool is_loopback() const { return is_loopback_; }
  [[nodiscard]] Task<Fd> accept() const;

 private:
  Address address_;
  Fd socket_;
  bool is_loopback_ = false;
  ino_t file_ = 0;
};

}  // namespace cloche::http
