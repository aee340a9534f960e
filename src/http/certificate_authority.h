// A certificate authority that issues a server's certificate for any host name.
#pragma once

#include <map>

#include "http/tls.h"

namespace cloche::http {

class CertificateAuthority {
 public:
  // Takes what `saved` has returned. With "", it makes a new authority.
  explicit CertificateAuthority(const std::string& saved);

  // These two are PEM. The second has the private key too.
  [[nodiscard]] std::string certificate() const;
  [[nodiscard]] std::string saved() const;
  // `host` must be a valid name or address.
  TlsContext server_tls_for(const std::string& host);

 private:
  std::shared_ptr<EVP_PKEY> key_, server_key_;
  std::shared_ptr<X509> certificate_;
  std::map<std::string, TlsContext> issued_;
};

}  // namespace cloche::http
