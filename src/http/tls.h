// TLS 1.2 or later, from PEM files. A file that will not load throws InvalidConfig.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <vector>

namespace cloche::http {

struct TlsFiles {
  std::string certificate;  // With its chain.
  std::string key;          // If it is not in the certificate's file.
  std::string authority;    // The CA that signs the peer's certificates.
};

using TlsContext = std::shared_ptr<SSL_CTX>;

// With an authority, clients are asked for a certificate. They may give none, but not a bad one.
TlsContext server_tls(const TlsFiles& files);
// Without an authority, the client trusts the system's CAs.
TlsContext client_tls(const TlsFiles& files);

// A client that trusts the system's CAs, and those in these files too.
TlsContext client_tls_with(const std::vector<std::string>& authorities, const TlsFiles& own = {});
// Makes a client accept any certificate.
void stop_verifying(const TlsContext& context);

// Returns the first error in OpenSSL's queue, and clears the queue.
std::string tls_problem();

}  // namespace cloche::http
