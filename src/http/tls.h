// TLS 1.2 or later, from PEM files. A file that will not load throws InvalidConfig.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

namespace cloche::http {

struct TlsFiles {
  std::string certificate;  // With its chain.
  std::string key;          // If it is not in the certificate's file.
  std::string authority;    // Of the other side's certificates.
};

using TlsContext = std::shared_ptr<SSL_CTX>;

// With an authority, clients are asked for a certificate. They may give none, but not a bad one.
TlsContext server_tls(const TlsFiles& files);
// Without an authority, it trusts the system's.
TlsContext client_tls(const TlsFiles& files);

// OpenSSL's first complaint. It forgets the rest.
std::string tls_problem();

}  // namespace cloche::http
