#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.h"

namespace cloche::http {
namespace {

void require(int outcome, std::string_view what, const std::string& path) {
  if (outcome == 1) return;
  fail(Fault::InvalidConfig, "cannot use ", quote(path), " as the TLS ", what, ": ", tls_problem(),
       "; give a PEM file, and a key that matches its certificate and has no password");
}

TlsContext make_context(const SSL_METHOD* method, const TlsFiles& files) {
  TlsContext owner(SSL_CTX_new(method), SSL_CTX_free);
  if (!owner) fail(Fault::HostFailure, "OpenSSL offers no TLS; check its configuration");
  SSL_CTX* context = owner.get();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // HTTP's own framing shows whether a message was cut short.
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (!files.certificate.empty()) {
    const std::string& key = files.key.empty() ? files.certificate : files.key;
    require(SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()), "certificate",
            files.certificate);
    require(SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM), "key", key);
    require(SSL_CTX_check_private_key(context), "key", key);
  }
  if (!files.authority.empty()) {
    require(SSL_CTX_load_verify_file(context, files.authority.c_str()), "authority",
            files.authority);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  }
  return owner;
}

}  // namespace

TlsContext server_tls(const TlsFiles& files) {
  TlsContext context = make_context(TLS_server_method(), files);
  // Every connection proves its certificate anew, so none outlives its expiry in a session.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context.get(), 0);
  return context;
}

TlsContext client_tls(const TlsFiles& files) {
  TlsContext context = make_context(TLS_client_method(), files);
  if (files.authority.empty()) SSL_CTX_set_default_verify_paths(context.get());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  return context;
}

TlsContext client_tls_with(const std::vector<std::string>& authorities, const TlsFiles& own) {
  TlsContext context = client_tls(own);
  for (const std::string& path : authorities) {
    if (!path.empty())
      require(SSL_CTX_load_verify_file(context.get(), path.c_str()), "authority", path);
  }
  return context;
}

void stop_verifying(const TlsContext& context) {
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_NONE, nullptr);
}

std::string tls_problem() {
  const auto code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return describe_errno(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "the connection was closed";
}

}  // namespace cloche::http
