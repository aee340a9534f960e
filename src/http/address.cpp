#include "http/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/authority.h"
#include "base/error.h"
#include "io/sockets.h"

namespace cloche::http {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr Duration kConnectTime = 10s;

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] Fd new_socket() const {
    return Fd(check(socket(storage.ss_family, SOCK_STREAM | kFlags, 0), "make a socket"));
  }
};

// Throws `fault` if the address cannot be resolved.
std::vector<Endpoint> resolve(const Address& address, Fault fault) {
  std::vector<Endpoint> endpoints;
  if (address.is_unix()) {
    sockaddr_un local{.sun_family = AF_UNIX, .sun_path = {}};
    address.socket_path.copy(local.sun_path, sizeof(local.sun_path));
    if (local.sun_path[0] == '@') local.sun_path[0] = '\0';
    endpoints.push_back(
        {.size = static_cast<socklen_t>(sizeof(sa_family_t) + address.socket_path.size())});
    std::memcpy(endpoints[0].get(), &local, sizeof(local));
    return endpoints;
  }
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), address.port.c_str(), &hints, &found)) {
    fail(fault, "cannot find the host ", quote(address.host), ": ", gai_strerror(error),
         "; check its name");
  }
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    endpoints.push_back({.size = one->ai_addrlen});
    std::memcpy(endpoints.back().get(), one->ai_addr, one->ai_addrlen);
  }
  freeaddrinfo(found);
  return endpoints;
}

// A server that was killed leaves its socket's file behind.
void remove_if_stale(Endpoint endpoint, const fs::path& path) {
  std::error_code absent;
  if (!fs::is_socket(fs::symlink_status(path, absent))) return;
  const Fd probe = endpoint.new_socket();
  if (::connect(probe.get(), endpoint.get(), endpoint.size) < 0 && errno == ECONNREFUSED) {
    unlink(path.c_str());
  }
}

ino_t inode_of(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Address Address::parse(std::string_view text, std::string_view label) {
  const auto refuse = [&](std::string_view remedy) {
    fail(Fault::InvalidConfig, label, " is ", quote(text), "; ", remedy);
  };
  std::string_view rest = trim(text);
  const auto skip = [&](std::string_view scheme) {
    const bool found = lowercase(rest.substr(0, scheme.size())) == scheme;
    if (found) rest.remove_prefix(scheme.size());
    return found;
  };
  Address address;
  if (skip("unix://") || skip("unix:") || rest.starts_with('/') || rest.starts_with("./")) {
    if (rest.empty() || rest.size() >= sizeof(sockaddr_un::sun_path)) {
      refuse("the path of a Unix socket must have from 1 to 107 bytes");
    }
    address.socket_path = rest;
    return address;
  }
  address.tls = skip("https://");
  const bool has_scheme = address.tls || skip("http://");
  const auto authority = rest.substr(0, rest.find('/'));
  address.prefix = rest.substr(authority.size());
  while (address.prefix.ends_with('/')) address.prefix.pop_back();
  address.host = host_in(authority);
  const size_t colon = authority.find(':', authority.starts_with('[') ? authority.find(']') : 0);
  if (has_scheme) address.port = address.tls ? "443" : "80";
  if (colon != std::string_view::npos) address.port = authority.substr(colon + 1);
  const auto is_odd = [](char c) {
    return c <= ' ' || c == 0x7f || c == '@' || c == '?' || c == '#';
  };
  if (address.host.empty() || !parse_number<uint16_t>(address.port) ||
      std::ranges::any_of(rest, is_odd)) {
    refuse("write it like 127.0.0.1:8092, https://host:8092 or unix:/path/to/socket");
  }
  return address;
}

std::string Address::authority() const {
  return is_unix() ? "localhost" : authority_of(host, port);
}

std::string Address::url() const {
  return is_unix() ? "unix:" + socket_path : cat(tls ? "https://" : "http://", authority(), prefix);
}

Task<Fd> connect(Address address) {
  std::vector<Endpoint> endpoints;
  co_await off_thread([&] { endpoints = resolve(address, Fault::Unreachable); });
  int error = 0;
  for (Endpoint& endpoint : endpoints) {
    Fd socket = endpoint.new_socket();
    error = co_await connect_within(kConnectTime, socket.get(), endpoint.get(), endpoint.size);
    if (error != 0) continue;
    if (!address.is_unix()) tune_tcp(socket);
    co_return socket;
  }
  fail(Fault::Unreachable, "cannot reach ", printable(address.url()), ": ", describe_errno(error),
       "; check CLOCHE_URL, and that `cloche serve` runs there");
}

Listener::Listener(Address address, mode_t socket_mode) : address_(std::move(address)) {
  Endpoint endpoint = resolve(address_, Fault::InvalidConfig).at(0);
  socket_ = endpoint.new_socket();
  const int on = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const std::string& path = address_.socket_path;
  const bool has_file = address_.is_unix() && path[0] != '@';
  if (has_file) remove_if_stale(endpoint, path);
  if (bind(socket_.get(), endpoint.get(), endpoint.size) < 0) {
    const int error = errno;
    fail(Fault::HostFailure, "cannot listen on ", printable(address_.url()), ": ",
         describe_errno(error), "; choose another address with --listen");
  }
  if (has_file) {
    file_ = inode_of(path);
    check(chmod(path.c_str(), socket_mode), "set the mode of ", quote(path));
  }
  check(listen(socket_.get(), SOMAXCONN), "listen");
  if (address_.is_unix()) return;

  endpoint = {};
  check(getsockname(socket_.get(), endpoint.get(), &endpoint.size), "find the port");
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(endpoint.get(), endpoint.size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  address_.port = port.data();
  is_loopback_ = is_loopback_host(host.data());
}

Listener::~Listener() {
  if (file_ != 0 && inode_of(address_.socket_path) == file_) unlink(address_.socket_path.c_str());
}

Task<Fd> Listener::accept() const {
  Fd peer = co_await accept_from(socket_.get());
  if (!address_.is_unix()) tune_tcp(peer);
  co_return peer;
}

}  // namespace cloche::http
