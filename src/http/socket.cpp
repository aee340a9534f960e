#include "http/socket.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include "base/error.h"

namespace cloche::http {
namespace {

constexpr size_t kRecord = 16 * kKiB;

std::string text_of(const ASN1_STRING* string) {
  unsigned char* bytes = nullptr;
  const int size = ASN1_STRING_to_UTF8(&bytes, string);
  std::string text(bytes, bytes + std::max(size, 0));
  OPENSSL_free(bytes);
  return text;
}

std::string first_other_name(const X509* certificate) {
  const std::unique_ptr<GENERAL_NAMES, decltype(&GENERAL_NAMES_free)> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(names.get(), i);
    if (name->type == GEN_DNS || name->type == GEN_URI) return text_of(name->d.ia5);
  }
  return "";
}

}  // namespace

void Socket::begin_tls(const TlsContext& context) {
  tls_.reset(SSL_new(context.get()), SSL_free);
  if (!tls_ || SSL_set_fd(tls_.get(), fd_.get()) != 1) fail(Fault::ConnectionLost, tls_problem());
}

Task<int> Socket::persist(std::function<int()> call) {
  while (true) {
    ERR_clear_error();
    const int outcome = call();
    const int need = SSL_get_error(tls_.get(), outcome);
    if (need == SSL_ERROR_NONE || need == SSL_ERROR_ZERO_RETURN) co_return std::max(outcome, 0);
    if (need != SSL_ERROR_WANT_READ && need != SSL_ERROR_WANT_WRITE) {
      const long verdict = SSL_get_verify_result(tls_.get());
      fail(Fault::ConnectionLost,
           verdict == X509_V_OK ? tls_problem() : X509_verify_cert_error_string(verdict));
    }
    co_await until_ready(fd_.get(), need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT);
  }
}

Task<> Socket::accept_tls(TlsContext context) {
  begin_tls(context);
  const int done = co_await persist([this] { return SSL_accept(tls_.get()); });
  if (done == 0) fail(Fault::ConnectionLost, tls_problem());
}

Task<> Socket::connect_tls(TlsContext context, std::string host) {
  begin_tls(context);
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls_.get()), host.c_str()) != 1) {
    SSL_set1_host(tls_.get(), host.c_str());
    SSL_set_tlsext_host_name(tls_.get(), host.data());
  }
  const int done = co_await persist([this] { return SSL_connect(tls_.get()); });
  if (done == 0) fail(Fault::ConnectionLost, tls_problem());
}

Task<std::string> Socket::read() {
  std::string bytes;
  while (true) {
    // Waiting first keeps a fast peer from starving others, and an idle one from holding a buffer.
    if (!tls_ || SSL_has_pending(tls_.get()) == 0) co_await until_ready(fd_.get(), POLLIN);
    bytes.resize(tls_ ? kRecord : kChunk);
    ssize_t size = 0;
    if (tls_) {
      size = co_await persist([&] { return SSL_read(tls_.get(), bytes.data(), kRecord); });
    } else {
      size = recv(fd_.get(), bytes.data(), bytes.size(), 0);
    }
    if (size >= 0) co_return bytes.substr(0, size);
    if (errno != EAGAIN && errno != EINTR) fail(Fault::ConnectionLost, describe_errno(errno));
  }
}

Task<> Socket::write(std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t size = 0;
    if (tls_) {
      const int most = static_cast<int>(std::min(bytes.size(), kRecord));
      size = co_await persist([&] { return SSL_write(tls_.get(), bytes.data(), most); });
      if (size == 0) fail(Fault::ConnectionLost, tls_problem());
    } else {
      size = send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
    if (size >= 0) {
      bytes.remove_prefix(size);
    } else if (errno == EAGAIN || errno == EINTR) {
      co_await until_ready(fd_.get(), POLLOUT);
    } else {
      fail(Fault::ConnectionLost, describe_errno(errno));
    }
  }
}

Task<> Socket::part() {
  if (tls_ && SSL_is_init_finished(tls_.get()) == 1) SSL_shutdown(tls_.get());
  tls_.reset();
  shutdown(fd_.get(), SHUT_WR);
  while (true) {
    const std::string bytes = co_await read();
    if (bytes.empty()) co_return;
  }
}

std::optional<uid_t> Socket::peer_uid() const {
  ucred peer{};
  socklen_t size = sizeof(peer);
  const bool known = getsockopt(fd_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  return known && peer.uid != static_cast<uid_t>(-1) ? std::optional(peer.uid) : std::nullopt;
}

std::optional<std::string> Socket::peer_name() const {
  const X509* certificate = tls_ ? SSL_get0_peer_certificate(tls_.get()) : nullptr;
  if (certificate == nullptr || SSL_get_verify_result(tls_.get()) != X509_V_OK) return std::nullopt;
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0) return first_other_name(certificate);
  return text_of(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
}

std::string Socket::peer_address() const {
  if (const auto uid = peer_uid()) return cat("uid:", *uid);
  sockaddr_storage peer{};
  socklen_t size = sizeof(peer);
  std::array<char, NI_MAXHOST> host{};
  auto* any = reinterpret_cast<sockaddr*>(&peer);
  if (getpeername(fd_.get(), any, &size) == 0) {
    getnameinfo(any, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return host.data();
}

}  // namespace cloche::http
