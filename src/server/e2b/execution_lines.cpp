#include "server/e2b/execution_lines.h"

#include <boost/json/parse.hpp>

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr std::string_view kIsValue = "application/vnd.cloche.value";
// A display's MIME types, and what E2B calls them.
constexpr auto kFormats = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"text/plain", "text"},
     {"text/html", "html"},
     {"text/markdown", "markdown"},
     {"text/latex", "latex"},
     {"image/svg+xml", "svg"},
     {"image/png", "png"},
     {"image/jpeg", "jpeg"},
     {"application/pdf", "pdf"},
     {"application/json", "json"},
     {"application/javascript", "javascript"},
     {"application/vnd.cloche.table+json", "data"},
     {"application/vnd.cloche.chart+json", "chart"},
     {kIsValue, "is_main_result"}});

// E2B gives a string without its quotation marks.
std::string plain_text(std::string_view value) {
  const bool is_quoted =
      value.size() > 1 && (value[0] == '\'' || value[0] == '"') && value.ends_with(value[0]);
  return to_utf8(is_quoted ? value.substr(1, value.size() - 2) : value);
}

// The text of each name and each value of a valid JSON object, in turn. To parse the values and
// write them again would turn 1.0 into 1, and could change a number's last digit.
std::vector<std::string> pieces_of_object(std::string_view text) {
  std::vector<std::string> pieces;
  int depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    const auto is_one_of = [&](std::string_view bytes) {
      return !is_in_string && bytes.find(byte) != std::string_view::npos;
    };
    depth += static_cast<int>(is_one_of("{[")) - static_cast<int>(is_one_of("}]"));
    if (depth == 1 && is_one_of("{:,")) {
      pieces.emplace_back();
    } else if (depth > 0 && !is_one_of("\r\n")) {
      pieces.back() += byte;
      if (byte == '\\') pieces.back() += text[++at];
      if (byte == '"') is_in_string = !is_in_string;
    }
  }
  return pieces;
}

std::string display_line(const std::string& display, bool& has_value) {
  boost::system::error_code malformed;
  if (!json::parse(display, malformed).is_object()) return "";
  std::map<std::string_view, std::string> members = {{"is_main_result", "false"}};
  std::vector<std::string> extra;
  const auto pieces = pieces_of_object(display);
  for (size_t at = 0; at + 1 < pieces.size(); at += 2) {
    const std::string type(json::parse(pieces[at]).as_string());
    const auto* format = std::ranges::find(kFormats, type, &decltype(kFormats)::value_type::first);
    if (format == kFormats.end()) extra.push_back(cat(pieces[at], ':', pieces[at + 1]));
    if (format != kFormats.end()) members[format->second] = pieces[at + 1];
    has_value = has_value || type == kIsValue;
  }
  if (!extra.empty()) members["extra"] = cat('{', join(extra, ","), '}');
  if (const auto text = members.find("text");
      text != members.end() && text->second.starts_with('"'))
    text->second = to_text(json::string(plain_text(json::parse(text->second).as_string())));
  std::string line = R"({"type":"result")";
  for (const auto& [name, value] : members) line += cat(",\"", name, "\":", value);
  return line + "}\n";
}

std::string error_line(std::string_view name, std::string_view value,
                       std::string_view traceback = "") {
  return line_of(
      "error",
      {{"name", to_utf8(name)}, {"value", to_utf8(value)}, {"traceback", to_utf8(traceback)}});
}

}  // namespace

std::string line_of(const char* type, json::object fields) {
  fields["type"] = type;
  return to_text(fields) + '\n';
}

std::string output_line(const char* stream, std::string_view bytes) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return line_of(stream, {{"text", to_utf8(bytes)}, {"timestamp", now / 1ns}});
}

std::string outcome_lines(const Result& result, Language language) {
  std::string lines;
  bool has_value = false;
  for (const std::string& display : result.displays) lines += display_line(display, has_value);
  if (result.value && !has_value)
    lines += line_of("result", {{"is_main_result", true}, {"text", plain_text(*result.value)}});
  const auto& [name, message, traceback] = result.exception;
  if (result.status != Status::Exited)
    return lines + error_line(name_of(result.status), result.reason, traceback);
  if (!name.empty()) return lines + error_line(name, message, traceback);
  if (result.ok() || (language == Language::Python && result.loss == wire::Loss::None))
    return lines;
  return lines + error_line("exited", cat("the exit code is ", result.exit_code));
}

}  // namespace cloche::server::e2b
