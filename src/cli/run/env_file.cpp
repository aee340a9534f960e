#include "cli/run/env_file.h"

#include "api/names.h"
#include "base/text_file.h"

namespace cloche::cli {
namespace {

class Parser {
 public:
  Parser(std::string_view text, std::string_view label) : text_(text), rest_(text), label_(label) {}

  std::map<std::string, std::string> parse() {
    std::map<std::string, std::string> variables;
    while (!rest_.empty()) {
      entry_start_ = text_.size() - rest_.size();
      if (const auto line = trim(peek_line()); line.empty() || line.starts_with('#')) {
        take_line();
        continue;
      }
      const std::string name = take_name();
      const auto start = trim(peek_line());
      variables[name] =
          start.starts_with('"') || start.starts_with('\'') ? take_quoted() : take_bare();
    }
    return variables;
  }

 private:
  [[nodiscard]] std::string_view peek_line() const { return rest_.substr(0, rest_.find('\n')); }

  std::string_view take_line() {
    const auto line = peek_line();
    rest_.remove_prefix(std::min(rest_.size(), line.size() + 1));
    return line;
  }

  std::string take_name() {
    const size_t equals = peek_line().find('=');
    if (equals == std::string_view::npos) refuse("has no =; write NAME=VALUE");
    auto name = trim(rest_.substr(0, equals));
    if (name.starts_with("export ") || name.starts_with("export\t")) name = trim(name.substr(7));
    if (!is_variable_name(name))
      refuse("has a bad name; use letters, digits and _, with no digit first");
    rest_.remove_prefix(equals + 1);
    return std::string(name);
  }

  std::string take_bare() {
    const auto line = take_line();
    return std::string(trim(line.substr(0, std::min(line.find(" #"), line.find("\t#")))));
  }

  std::string take_quoted() {
    constexpr std::string_view kEscapes = "n\"\\";
    size_t at = rest_.find_first_of("\"'");
    const char mark = rest_[at++];
    std::string value;
    for (; at < rest_.size() && rest_[at] != mark; ++at) {
      const bool is_escape = mark == '"' && rest_[at] == '\\' && at + 1 < rest_.size() &&
                             kEscapes.find(rest_[at + 1]) != std::string_view::npos;
      if (is_escape) ++at;
      value += is_escape && rest_[at] == 'n' ? '\n' : rest_[at];
    }
    if (at == rest_.size()) refuse("opens a quote that never closes; close it");
    rest_.remove_prefix(at + 1);
    if (const auto after = trim(take_line()); !after.empty() && !after.starts_with('#')) {
      refuse("has text after its closing quote; quote the whole value");
    }
    return value;
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    const auto number = std::ranges::count(text_.substr(0, entry_start_), '\n') + 1;
    fail(Fault::InvalidRequest, "line ", number, " of ", label_, ' ', problem);
  }

  std::string_view text_, rest_, label_;
  size_t entry_start_ = 0;
};

}  // namespace

std::map<std::string, std::string> parse_env_file(std::string_view text, std::string_view label) {
  if (!is_utf8(text)) fail(Fault::InvalidRequest, label, " is not valid UTF-8; save it as UTF-8");
  std::string plain = without_carriage_returns(text);
  if (plain.find('\n') == std::string::npos) std::ranges::replace(plain, '\r', '\n');
  return Parser(plain, label).parse();
}

}  // namespace cloche::cli
