// Small operations on text. Strings hold bytes; only the UTF-8 functions care what they mean.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace cloche {

namespace detail {
template <class T>
void append(std::string& out, const T& part) {
  if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, char>) {
    std::array<char, 32> digits{};
    out.append(digits.data(),
               std::to_chars(digits.begin(), digits.end(), part).ptr - digits.data());
  } else {
    out += part;
  }
}
}  // namespace detail

// Joins strings, paths and numbers.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (detail::append(out, parts), ...);
  return out;
}

template <class Range>
std::string join(const Range& parts, std::string_view separator) {
  std::string out;
  std::string_view before;
  for (const auto& part : parts) {
    out += before;
    out += part;
    before = separator;
  }
  return out;
}

// The number that `text` spells, with nothing before or after it.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

// Keeps empty pieces, so the result is never empty.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view trim(std::string_view text);
// Drops UTF-8's byte-order mark.
inline std::string_view without_bom(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}
std::string lowercase(std::string_view text);
// True if `text` has only ASCII letters, digits and `punctuation`.
bool is_made_of(std::string_view text, std::string_view punctuation);
// Undoes the %XX of a URL. Nothing if there is a stray %.
std::optional<std::string> percent_decoded(std::string_view text);

// The rest of the first line that starts with `key`, as in /proc and cgroup files; else "".
std::string_view field(std::string_view lines, std::string_view key);
// The number at the start of that field; else 0.
uint64_t numeric_field(std::string_view lines, std::string_view key);

bool is_utf8(std::string_view bytes);
// Puts U+FFFD in the place of each malformed sequence.
std::string to_utf8(std::string_view bytes);
// Like `to_utf8`, but malformed bytes become \xNN, so that distinct file names stay distinct.
std::string name_to_utf8(std::string_view bytes);
// The nearest offset at or before `offset` that is not inside a UTF-8 character.
size_t character_start(std::string_view bytes, size_t offset);
// The size without a last character that further bytes could complete.
size_t size_of_whole_characters(std::string_view bytes);

// Untrusted bytes as one harmless line: control characters are escaped, and the length is capped.
std::string printable(std::string_view bytes, size_t limit = 300);
// The same between quotation marks, for a name or value in a message.
std::string quote(std::string_view bytes);

// The number in up to eight bytes, with the highest first.
inline uint64_t big_endian(std::string_view bytes) {
  uint64_t number = 0;
  for (const char byte : bytes) number = (number << 8U) | static_cast<uint8_t>(byte);
  return number;
}

}  // namespace cloche
