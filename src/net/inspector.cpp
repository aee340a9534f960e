#include "net/inspector.h"

#include <algorithm>
#include <map>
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

bool is_token(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, is_token_character);
}

// Servers differ on whether a lone CR or LF ends a line.
bool has_control(std::string_view line) {
  return std::ranges::any_of(line, [](uint8_t c) { return c < ' ' && c != '\t'; });
}

std::string_view without_port(std::string_view authority) {
  const size_t colon = authority.rfind(':');
  const bool has_port = colon != kNowhere && parse_number<uint16_t>(authority.substr(colon + 1));
  return has_port ? authority.substr(0, colon) : authority;
}

}  // namespace

std::string Inspector::pass(std::string_view bytes) {
  held_ = buffer_.erase(0, buffer_.size() - held_.size()).append(bytes);
  while (!objection_ && !held_.empty() && step()) continue;
  if (!objection_ && held_.size() > kMostHeld) object("its head is too long to be checked");
  return std::exchange(released_, {});
}

// Only the first reply is heeded: a later one could be imitated by the body of another.
void Inspector::notice(std::string_view bytes) {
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
    case Stage::ChunkSize:
    case Stage::Trailers: return read_chunk_size();
    case Stage::Opaque: release(held_.size()); return true;
    case Stage::Body: break;
  }
  const size_t size = std::min<uint64_t>(body_left_, held_.size());
  release(size);
  body_left_ -= size;
  if (body_left_ == 0) stage_ = after_body_;
  return true;
}

// Some servers of TLS take a record of any version, and skip an alert that comes first.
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

// The client of another protocol may wait for an answer to half a line, so that much goes on.
bool Inspector::read_first_line() {
  const size_t start = std::min(held_.find_first_not_of(" \t\r\n\v\f"), held_.size());
  const size_t end = held_.find('\n', start);
  const auto line = held_.substr(start, end - start);
  const auto* after_method = std::ranges::find_if_not(line, is_token_character);
  if (after_method != line.end() && isspace(static_cast<uint8_t>(*after_method)) == 0) {
    stage_ = Stage::Opaque;
  } else if (end != kNowhere) {
    stage_ = lowercase(line).find("http/") != kNowhere ? Stage::Head : Stage::Opaque;
    // HTTP/0.9 has no version, and may still name a site.
    if (stage_ == Stage::Opaque && line.starts_with("GET ") && line.find("://") != kNowhere)
      object(kMalformed);
  } else {
    released_.append(held_, std::exchange(passed_, held_.size()));
    if (after_method == line.end() && line.size() > kMostHeld) stage_ = Stage::Opaque;
  }
  return stage_ != Stage::FirstLine;
}

bool Inspector::read_client_hello() {
  const auto name = server_name_in(held_);
  if (!name) return false;
  name->empty() ? object("its TLS names no server") : judge_name("TLS server name", *name);
  stage_ = Stage::Opaque;
  return true;
}

bool Inspector::read_head() {
  if (held_.starts_with("\r\n")) {
    release(2);
    return true;
  }
  const size_t size = size_through("\r\n\r\n");
  if (size == 0) return false;
  judge_head(held_.substr(0, size - 2));
  if (!objection_) release(size);
  return true;
}

void Inspector::judge_head(std::string_view head) {
  auto lines = split(head.substr(0, head.size() - 1), '\n');
  for (auto& line : lines) line.remove_suffix(1);
  const auto words = split(lines[0], ' ');
  if (words.size() != 3 || std::ranges::any_of(lines, has_control)) return object(kMalformed);
  if (!words[2].starts_with("HTTP/1.")) return object("it is not HTTP/1, so it needs TLS");
  std::map<std::string, std::string> fields;
  for (size_t n = 1; n < lines.size(); ++n) {
    const size_t colon = lines[n].find(':');
    if (colon == kNowhere || !is_token(lines[n].substr(0, colon))) return object(kMalformed);
    const auto [field, is_new] = fields.try_emplace(lowercase(lines[n].substr(0, colon)));
    field->second += cat(is_new ? "" : ",", trim(lines[n].substr(colon + 1)));
  }

  if (words[0] == "CONNECT") return object("it asks a proxy for a tunnel");
  if (const auto target = words[1]; !target.starts_with('/') && target != "*") {
    const auto parts = split(target, '/');
    if (parts.size() < 3 || !parts[1].empty()) return object(kMalformed);
    judge_name("HTTP target", without_port(parts[2]));
  }
  // HTTP/1.0 may leave it out, and then gets what the address itself serves.
  if (fields.contains("host") || words[2] != "HTTP/1.0")
    judge_name("HTTP Host", without_port(fields["host"]));

  const auto length = fields.contains("content-length")
                          ? parse_number<uint64_t>(fields["content-length"])
                          : std::optional<uint64_t>(0);
  const bool is_chunked = fields.contains("transfer-encoding");
  if (!length || (is_chunked && (lowercase(fields["transfer-encoding"]) != "chunked" ||
                                 fields.contains("content-length") || words[2] == "HTTP/1.0"))) {
    return object(kMalformed);
  }
  body_left_ = *length;
  after_body_ = Stage::Head;
  stage_ = is_chunked ? Stage::ChunkSize : Stage::Body;
  may_upgrade_ = ++requests_ == 1 && lowercase(fields["upgrade"]) == "websocket";
}

bool Inspector::read_chunk_size() {
  const size_t size = size_through("\r\n");
  if (size == 0) return false;
  const auto line = held_.substr(0, size - 2);
  const auto digits = trim(line.substr(0, line.find(';')));
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), body_left_, 16);
  const bool is_size = error == std::errc() && end == digits.end() && body_left_ < UINT64_MAX / 2;
  if (has_control(line) || (stage_ == Stage::ChunkSize && !is_size)) {
    object(kMalformed);
    return true;
  }
  if (stage_ == Stage::Trailers) {
    if (line.empty()) stage_ = Stage::Head;
  } else if (body_left_ == 0) {
    stage_ = Stage::Trailers;
  } else {
    body_left_ += 2;  // Its line end.
    after_body_ = Stage::ChunkSize;
    stage_ = Stage::Body;
  }
  release(size);
  return true;
}

size_t Inspector::size_through(std::string_view end) {
  const size_t at = held_.find(end);
  const auto part = held_.substr(0, at);
  for (size_t n = part.find('\n'); n != kNowhere; n = part.find('\n', n + 1)) {
    if (n > 0 && part[n - 1] == '\r') continue;
    object("its HTTP has a line that ends without CR, so its Host cannot be checked");
    return 0;
  }
  return at == kNowhere ? 0 : at + end.size();
}

void Inspector::judge_name(std::string_view what, std::string_view host) {
  const std::string reason = check_(host);
  if (!reason.empty() && !objection_)
    objection_ = {std::string(host), cat(reason, " (", what, ')')};
}

void Inspector::release(size_t size) {
  const size_t repeated = std::min(passed_, size);
  released_.append(held_, repeated, size - repeated);
  held_.remove_prefix(size);
  passed_ -= repeated;
}

void Inspector::object(std::string reason) {
  if (!objection_) objection_ = {"", std::move(reason)};
}

}  // namespace cloche::net
