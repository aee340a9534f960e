#include "server/e2b/execution_lines.h"

#include "api/json/exact.h"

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

std::string display_line(const std::string& display, bool& has_value) {
  json::value bundle = parse_exactly(display);
  if (!bundle.is_object()) return "";
  json::object fields;
  json::object extra;
  fields["is_main_result"] = false;
  for (auto& item : bundle.get_object()) {
    const std::string_view type = item.key();
    const auto* format = std::ranges::find(kFormats, type, &decltype(kFormats)::value_type::first);
    (format == kFormats.end() ? extra[type] : fields[format->second]) = std::move(item.value());
    has_value = has_value || type == kIsValue;
  }
  if (!extra.empty()) fields["extra"] = std::move(extra);
  if (auto* text = fields.if_contains("text");
      text != nullptr && text->is_string() && !exact_number_in(*text))
    *text = plain_text(text->get_string());
  return line_of("result", std::move(fields));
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
