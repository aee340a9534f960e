#include "base/text.h"

#include <algorithm>

namespace cloche {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

struct Sequence {
  size_t size;
  bool valid;
};

// Measures the first character, or the part of it that one U+FFFD replaces (Unicode, table 3-7).
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {1, true};
  if (lead < 0xc2 || lead > 0xf4) return {1, false};
  const size_t size = 2 + size_t{lead >= 0xe0} + size_t{lead >= 0xf0};
  uint8_t low = 0x80;
  uint8_t high = 0xbf;
  if (lead == 0xe0) low = 0xa0;
  if (lead == 0xf0) low = 0x90;
  if (lead == 0xed) high = 0x9f;
  if (lead == 0xf4) high = 0x8f;
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xbf) {
    if (i == bytes.size()) return {i, false};
    const auto next = static_cast<uint8_t>(bytes[i]);
    if (next < low || next > high) return {i, false};
  }
  return {size, true};
}

bool is_control(std::string_view character) {
  const auto lead = static_cast<uint8_t>(character[0]);
  return lead < 0x20 || lead == 0x7f || (lead == 0xc2 && static_cast<uint8_t>(character[1]) < 0xa0);
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const size_t end = text.find(separator);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [&](char c) {
    return isalnum(static_cast<uint8_t>(c)) != 0 || punctuation.find(c) != std::string_view::npos;
  });
}

std::optional<std::string> percent_decoded(std::string_view text) {
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<uint8_t>(text[at]);
    if (byte == '%') {
      const auto digits = text.substr(at + 1, 2);
      if (std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() != 2)
        return std::nullopt;
      at += 2;
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

std::string_view field(std::string_view lines, std::string_view key) {
  for (const auto line : split(lines, '\n')) {
    if (line.starts_with(key)) return trim(line.substr(key.size()));
  }
  return {};
}

uint64_t numeric_field(std::string_view lines, std::string_view key) {
  const auto value = field(lines, key);
  return parse_number<uint64_t>(value.substr(0, value.find(' '))).value_or(0);
}

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto [size, valid] = first_sequence(bytes);
    if (!valid) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

std::string to_utf8(std::string_view bytes) {
  std::string out;
  out.reserve(bytes.size());
  while (!bytes.empty()) {
    const auto [size, valid] = first_sequence(bytes);
    out += valid ? bytes.substr(0, size) : "\uFFFD";
    bytes.remove_prefix(size);
  }
  return out;
}

std::string name_to_utf8(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  while (!bytes.empty()) {
    const auto [size, valid] = first_sequence(bytes);
    for (const char c : bytes.substr(0, size)) {
      const auto byte = static_cast<uint8_t>(c);
      out += valid ? cat(c) : cat("\\x", kDigits[byte / 16], kDigits[byte % 16]);
    }
    bytes.remove_prefix(size);
  }
  return out;
}

size_t character_start(std::string_view bytes, size_t offset) {
  if (offset >= bytes.size()) return bytes.size();
  for (size_t back = 1; back <= std::min<size_t>(3, offset); ++back) {
    if (first_sequence(bytes.substr(offset - back)).size > back) return offset - back;
  }
  return offset;
}

size_t size_of_whole_characters(std::string_view bytes) {
  for (size_t back = 1; back <= std::min<size_t>(3, bytes.size()); ++back) {
    const auto tail = bytes.substr(bytes.size() - back);
    const auto lead = static_cast<uint8_t>(tail[0]);
    const auto [size, valid] = first_sequence(tail);
    if (lead >= 0xc2 && lead <= 0xf4 && !valid && size == back) return bytes.size() - back;
  }
  return bytes.size();
}

std::string printable(std::string_view bytes, size_t limit) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  while (!bytes.empty() && out.size() < limit) {
    const auto [size, valid] = first_sequence(bytes);
    const auto character = bytes.substr(0, size);
    if (character == "\n") {
      out += "\\n";
    } else if (valid && !is_control(character)) {
      out += character;
    } else {
      for (const uint8_t byte : character)
        out += cat("\\x", kDigits[byte / 16], kDigits[byte % 16]);
    }
    bytes.remove_prefix(size);
  }
  return bytes.empty() ? out : out + "...";
}

std::string quote(std::string_view bytes) { return cat('\'', printable(bytes, 200), '\''); }

}  // namespace cloche
