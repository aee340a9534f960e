// Under an allowlist, checks whom a connection's bytes are for. Many sites share an address, so the
// name that was dialled is not enough.
//
// TLS must name an allowed server. So must each HTTP request, which is held back until its head is
// complete, and refused if a server could frame it differently. Other protocols pass.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace cloche::net {

class Inspector {
 public:
  struct Objection {
    std::string host;  // Empty if it is about the form.
    std::string reason;
  };
  // It returns its objection to a host, as Policy does.
  using Check = std::function<std::string(std::string_view host)>;

  explicit Inspector(Check check) : check_(std::move(check)) {}
  Inspector(const Inspector&) = delete;

  // Takes the client's next bytes, and returns those that may go on.
  std::string pass(std::string_view bytes);
  // Takes the server's, in case they agree to leave HTTP.
  void notice(std::string_view bytes);
  // Once there is one, nothing more passes.
  [[nodiscard]] const std::optional<Objection>& objection() const { return objection_; }

 private:
  enum class Stage : uint8_t { Start, FirstLine, Tls, Head, Body, ChunkSize, Trailers, Opaque };

  // Each returns false if it needs more bytes.
  bool step();
  bool read_start();
  bool read_first_line();
  bool read_client_hello();
  bool read_head();
  bool read_chunk_size();

  void judge_head(std::string_view head);
  void judge_name(std::string_view what, std::string_view host);
  // The size of what is held, up to and including `end`; 0 if that has not come.
  size_t size_through(std::string_view end);
  void release(size_t size);
  void object(std::string reason);

  Check check_;
  std::optional<Objection> objection_;
  Stage stage_ = Stage::Start, after_body_ = Stage::Head;
  std::string buffer_;
  std::string_view held_;  // The end of `buffer_`.
  size_t passed_ = 0;      // Of `held_`: the start of a first line, which has gone on already.
  std::string released_;
  uint64_t body_left_ = 0;
  size_t requests_ = 0;
  bool may_upgrade_ = false;
  std::string reply_;  // The server's first bytes.
};

}  // namespace cloche::net
