// What the code's programs must be told of the network: whom to trust, and where packages are.
#pragma once

#include "wire/messages.h"

namespace cloche::guest {

// These name the certificates that clients trust.
inline constexpr std::string_view kAuthorityVariables =
    "SSL_CERT_FILE,REQUESTS_CA_BUNDLE,NODE_EXTRA_CA_CERTS,GIT_SSL_CAINFO";

class ClientSettings {
 public:
  // Call this before the agent gives up its privileges.
  ClientSettings();

  void apply(const wire::Connect& message);
  // NAME=VALUE, for each process of the code's.
  [[nodiscard]] std::vector<std::string> variables() const;

 private:
  wire::Connect applied_;
  std::map<std::string, std::string> offline_settings_;  // By file name.
};

}  // namespace cloche::guest
