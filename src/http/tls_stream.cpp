#include "http/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <vector>

#include "base/error.h"
#include "base/fd.h"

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

// OpenSSL reads from one buffer in memory, and writes to another.
TlsStream::TlsStream(Stream& inner, const TlsContext& context)
    : inner_(inner), tls_(SSL_new(context.get()), SSL_free) {
  if (tls_) SSL_set_bio(tls_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (!tls_ || SSL_get_rbio(tls_.get()) == nullptr || SSL_get_wbio(tls_.get()) == nullptr)
    fail(Fault::ConnectionLost, tls_problem());
}

Task<> TlsStream::flush() {
  BIO* output = SSL_get_wbio(tls_.get());
  if (BIO_ctrl_pending(output) == 0) co_return;
  const Mutex::Lock lock(writing_);
  co_await lock.acquire();
  std::string bytes(BIO_ctrl_pending(output), '\0');
  BIO_read(output, bytes.data(), static_cast<int>(bytes.size()));
  co_await inner_.write(bytes);
}

Task<int> TlsStream::complete(std::function<int()> call) {
  while (true) {
    ERR_clear_error();
    const int outcome = call();
    const int need = SSL_get_error(tls_.get(), outcome);
    if (need == SSL_ERROR_NONE || need == SSL_ERROR_ZERO_RETURN) co_return std::max(outcome, 0);
    if (need != SSL_ERROR_WANT_READ) {
      const long verdict = SSL_get_verify_result(tls_.get());
      const std::string problem =
          verdict == X509_V_OK ? tls_problem() : X509_verify_cert_error_string(verdict);
      co_await flush();  // The alert tells the peer why.
      fail(Fault::ConnectionLost, problem);
    }
    co_await flush();
    const std::string bytes = co_await inner_.read();
    BIO* input = SSL_get_rbio(tls_.get());
    if (bytes.empty()) BIO_set_mem_eof_return(input, 0);
    BIO_write(input, bytes.data(), static_cast<int>(bytes.size()));
  }
}

Task<> TlsStream::accept() {
  const int done = co_await complete([this] { return SSL_accept(tls_.get()); });
  if (done == 0) fail(Fault::ConnectionLost, tls_problem());
  co_await flush();
}

Task<> TlsStream::connect(std::string host) {
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls_.get()), host.c_str()) != 1) {
    SSL_set1_host(tls_.get(), host.c_str());
    SSL_set_tlsext_host_name(tls_.get(), host.data());
  }
  const int done = co_await complete([this] { return SSL_connect(tls_.get()); });
  if (done == 0) fail(Fault::ConnectionLost, tls_problem());
  co_await flush();
}

Task<std::string> TlsStream::read() {
  static thread_local std::vector<char> buffer(kRecord);  // Idle streams need no buffer.
  const int size = co_await complete([&] { return SSL_read(tls_.get(), buffer.data(), kRecord); });
  std::string bytes(buffer.data(), size);
  // Also take the records that have arrived already. An error comes back at the next call.
  for (int more = size; more > 0 && BIO_ctrl_pending(SSL_get_rbio(tls_.get())) >= kRecord;) {
    more = SSL_read(tls_.get(), buffer.data(), kRecord);
    bytes.append(buffer.data(), std::max(more, 0));
  }
  co_return bytes;
}

Task<> TlsStream::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const int most = static_cast<int>(std::min(bytes.size(), kRecord));
    const int size = co_await complete([&] { return SSL_write(tls_.get(), bytes.data(), most); });
    if (size == 0) fail(Fault::ConnectionLost, tls_problem());
    bytes.remove_prefix(size);
    if (bytes.empty() || BIO_ctrl_pending(SSL_get_wbio(tls_.get())) >= kChunk) co_await flush();
  }
}

Task<> TlsStream::close_write() {
  if (SSL_is_init_finished(tls_.get()) == 1) SSL_shutdown(tls_.get());
  co_await flush();
  co_await inner_.close_write();
}

std::optional<std::string> TlsStream::peer_name() const {
  const X509* certificate = SSL_get0_peer_certificate(tls_.get());
  if (certificate == nullptr || SSL_get_verify_result(tls_.get()) != X509_V_OK) return std::nullopt;
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0) return first_other_name(certificate);
  return text_of(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
}

}  // namespace cloche::http
