// The package registries that `allow_registries` opens, as the operator's settings give them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "http/tls.h"

namespace cloche::net {

// A scheme, a host and a port.
struct Site {
  bool has_tls = false;
  std::string host;
  uint16_t port = 0;

  [[nodiscard]] std::string authority() const;
  bool operator==(const Site&) const = default;
};

struct Url {
  // Nothing unless it is an absolute URL of HTTP or HTTPS, without credentials.
  static std::optional<Url> parse(std::string_view text);

  Site site;
  std::string path;  // Without the query.
};

// A folder of a server, from which the code may read.
struct Registry {
  Url shown;  // What the guest asks for.
  Url real;   // Where that is. It differs for a mirror that the guest cannot be told of.
  std::string authorization;
  std::vector<std::string> credentials;  // The parts of `authorization` that must not come back.
  std::string account_folder;  // A folder in it that gets no credentials, since it tells of them.
  http::TlsContext tls;
  std::string proxy;       // If empty, the usual one.
  bool is_trusted = true;  // The operator has named its host, so that may have any address.

  // The target for the real server. Nothing if `target` is not, or might not be, in the folder.
  [[nodiscard]] std::optional<std::string> real_target(std::string_view target) const;
  [[nodiscard]] bool gets_credentials(std::string_view target) const;
};

struct Registries {
  std::vector<Registry> folders;                      // The first that matches a request counts.
  std::map<std::string, std::string> guest_settings;  // See runners/package_settings.
};

}  // namespace cloche::net
