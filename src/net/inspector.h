// Under an allowlist, checks which site a connection's bytes are for. Many sites share an address,
// so the name that was dialled is not enough.
//
// TLS must name an allowed server. So must each HTTP request, which is held back until its head is
// complete, and refused if a server could frame it differently. Other protocols pass. What passes
// is unchanged, so the inspector is stricter than the parser in the places where servers differ.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "http/parser.h"

namespace cloche::net {

class Inspector {
 public:
  struct Violation {
    std::string host;  // Empty if the violation is malformed input.
    std::string reason;
  };
  // Returns the reason for refusing a host, or "" to allow it, as Policy does.
  using Check = std::function<std::string(std::string_view host)>;

  explicit Inspector(Check check) : check_(std::move(check)) {}
  Inspector(const Inspector&) = delete;

  // Takes the client's next bytes, and returns the bytes that may be forwarded.
  std::string pass(std::string_view bytes);
  // Takes the server's bytes, to detect an accepted WebSocket upgrade.
  void observe_reply(std::string_view bytes);
  // After a violation, no more bytes are forwarded.
  [[nodiscard]] const std::optional<Violation>& violation() const { return violation_; }

 private:
  enum class Stage : uint8_t { Start, FirstLine, Tls, Head, Body, Opaque };

  // Each returns false if it needs more bytes.
  bool step();
  bool read_start();
  bool read_first_line();
  bool read_client_hello();
  bool read_head();
  bool read_body();

  void check_head(const http::Head& head);
  void check_name(std::string_view what, std::string_view host);
  // False if a line end or a fold in those bytes is one that servers read differently.
  bool check_line_ends(std::string_view bytes);
  void release(size_t size);
  void refuse(std::string reason);

  Check check_;
  std::optional<Violation> violation_;
  Stage stage_ = Stage::Start;
  std::unique_ptr<http::Parser> parser_;  // Of the current request.
  std::string buffer_;
  std::string_view held_;  // The end of `buffer_`.
  size_t passed_ = 0;      // How many bytes of `held_` were forwarded before being parsed.
  std::string released_;
  size_t requests_ = 0;
  bool may_upgrade_ = false;
  std::string reply_;  // The server's first bytes.
};

}  // namespace cloche::net
