#include "net/inspector.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "net/client_hello.h"

namespace cloche::net {
namespace {

constexpr size_t kMostHeld = 64 * 1024UL;
constexpr std::string_view kSwitching = "HTTP/1.1 101";
constexpr const char* kMalformed = "its HTTP is malformed, so its Host cannot be checked";
constexpr size_t kNowhere = std::string_view::npos;

bool is_token_character(uint8_t c) {
  return isalnum(c) != 0 || std::string_view("!#$%&'*+-.^_`|~").find(char(c)) != kNowhere;
}

std::string_view without_port(std::string_view authority) {
  const size_t colon = authority.rfind(':');
  const bool has_port = colon != kNowhere && parse_number<uint16_t>(authority.substr(colon + 1));
  return has_port ? authority.substr(0, colon) : authority;
}

}  // namespace

std::string Inspector::pass(std::string_view bytes) {
  held_ = buffer_.erase(0, buffer_.size() - held_.size()).append(bytes);
  while (!violation_ && !held_.empty() && step()) continue;
  if (!violation_ && held_.size() > kMostHeld) refuse("its head is too long to be checked");
  return std::exchange(released_, {});
}

// Only the first reply can switch protocols, since a response body could imitate a later reply.
void Inspector::observe_reply(std::string_view bytes) {
  reply_ += bytes.substr(0, kSwitching.size() - reply_.size());
  if (std::exchange(may_upgrade_, may_upgrade_ && reply_.size() < kSwitching.size()) &&
      reply_ == kSwitching && requests_ == 1) {
    stage_ = Stage::Opaque;
  }
}

bool Inspector::step() {
  switch (stage_) {
    case Stage::Start: return read_start();
    case Stage::FirstLine: return read_first_line();
    case Stage::Tls: return read_client_hello();
    case Stage::Head: return read_head();
    case Stage::Body: return read_body();
    case Stage::Opaque: release(held_.size());
  }
  return true;
}

// Some TLS servers accept a record of any version, and skip an alert that comes first.
bool Inspector::read_start() {
  constexpr char kAlert = 21;
  constexpr char kHandshake = 22;
  if (held_[0] != kAlert && held_[0] != kHandshake) {
    stage_ = Stage::FirstLine;
    return true;
  }
  if (held_.size() < 6) return false;
  const bool is_tls =
      held_[1] == 3 || (held_[0] == kAlert ? held_[3] == 0 && held_[4] == 2 : held_[5] == 1);
  stage_ = is_tls ? Stage::Tls : Stage::Opaque;
  return true;
}

// A client of another protocol may await an answer to half a line, so a partial line is forwarded.
bool Inspector::read_first_line() {
  const size_t start = std::min(held_.find_first_not_of(" \t\r\n\v\f"), held_.size());
  const size_t end = held_.find('\n', start);
  const auto line = held_.substr(start, end - start);
  const auto* after_method = std::ranges::find_if_not(line, is_token_character);
  if (after_method != line.end() && isspace(static_cast<uint8_t>(*after_method)) == 0) {
    stage_ = Stage::Opaque;
  } else if (end != kNowhere) {
    stage_ = lowercase(line).find("http/") != kNowhere ? Stage::Head : Stage::Opaque;
    // HTTP/0.9 has no version, and may still name a site: in its target, or in a later Host line.
    if (stage_ == Stage::Opaque && std::string_view(line.begin(), after_method) == "GET" &&
        line.find('/') != kNowhere)
      refuse(kMalformed);
  } else {
    released_.append(held_, std::exchange(passed_, held_.size()));
    if (after_method == line.end() && line.size() > kMostHeld) stage_ = Stage::Opaque;
  }
  return stage_ != Stage::FirstLine;
}

bool Inspector::read_client_hello() {
  const auto name = server_name_in(held_);
  if (!name) return false;
  name->empty() ? refuse("its TLS names no server") : check_name("TLS server name", *name);
  stage_ = Stage::Opaque;
  return true;
}

bool Inspector::read_head() {
  if (held_.starts_with("\r\n")) {
    release(2);
    return true;
  }
  const size_t end = held_.find("\r\n\r\n");
  const std::string_view head = held_.substr(0, end == kNowhere ? end : end + 4);
  if (!check_line_ends(head) || end == kNowhere) return false;
  parser_ = http::Parser::make(http::MessageKind::Request, kMostHeld);
  const http::Parser::Step step = parser_->put(head);
  if (step.outcome == http::Parser::Outcome::Parsed && step.used == head.size()) {
    check_head(parser_->head());
  } else {
    refuse(head.starts_with("PRI * HTTP/2") ? "it is not HTTP/1, so it needs TLS" : kMalformed);
  }
  if (!violation_) release(head.size());
  stage_ = parser_->is_done() ? Stage::Head : Stage::Body;
  return true;
}

void Inspector::check_head(const http::Head& head) {
  if (head.method == "CONNECT") return refuse("it asks a proxy for a tunnel");
  if (!head.target.starts_with('/') && head.target != "*") {
    const auto parts = split(head.target, '/');
    if (parts.size() < 3 || !parts[1].empty()) return refuse(kMalformed);
    check_name("HTTP target", without_port(parts[2]));
  }
  // HTTP/1.0 may leave it out, and then gets what the address itself serves.
  if (head.fields.contains("host") || !head.is_http_1_0)
    check_name("HTTP Host", without_port(head.field("host")));
  const bool has_several_lengths = head.field("content-length").find(',') != kNowhere;
  if (!head.has_clear_length() || has_several_lengths) return refuse(kMalformed);
  may_upgrade_ = ++requests_ == 1 && lowercase(head.field("upgrade")) == "websocket";
}

bool Inspector::read_body() {
  using Outcome = http::Parser::Outcome;
  const http::Parser::Step step = parser_->put(held_);
  const bool is_framing = parser_->take_body().empty();
  if (step.outcome != Outcome::Parsed && step.outcome != Outcome::NeedsMore) refuse(kMalformed);
  if (violation_ || (is_framing && !check_line_ends(held_.substr(0, step.used)))) return false;
  release(step.used);
  if (parser_->is_done()) stage_ = Stage::Head;
  // The parser consumes a chunk's final CRLF only together with the next chunk. The server may be
  // waiting for that CRLF, so it is forwarded now.
  if (step.used == 0 && passed_ == 0 && held_.starts_with("\r\n"))
    released_.append(held_, 0, passed_ = 2);
  return step.used > 0;
}

bool Inspector::check_line_ends(std::string_view bytes) {
  for (size_t n = 0; n < bytes.size() && !violation_; ++n) {
    const char before = n > 0 ? bytes[n - 1] : '\0';
    if (bytes[n] == '\n' && before != '\r') {
      refuse("its HTTP has a line that ends without CR, so its Host cannot be checked");
    } else if ((before == '\r' && bytes[n] != '\n') ||
               (before == '\n' && (bytes[n] == ' ' || bytes[n] == '\t'))) {
      refuse(kMalformed);
    }
  }
  return !violation_;
}

void Inspector::check_name(std::string_view what, std::string_view host) {
  const std::string reason = check_(host);
  if (!reason.empty() && !violation_)
    violation_ = {std::string(host), cat(reason, " (", what, ')')};
}

void Inspector::release(size_t size) {
  const size_t repeated = std::min(passed_, size);
  released_.append(held_, repeated, size - repeated);
  held_.remove_prefix(size);
  passed_ -= repeated;
}

void Inspector::refuse(std::string reason) {
  if (!violation_) violation_ = {"", std::move(reason)};
}

}  // namespace cloche::net
