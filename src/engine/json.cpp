#include "engine/json.h"

#include <boost/json/serialize.hpp>
#include <cmath>

#include "base/base64.h"

namespace cloche {
namespace {

namespace json = boost::json;

double tenths(double value) { return std::round(value * 10) / 10; }
double milliseconds(Duration duration) {
  return tenths(std::chrono::duration<double, std::milli>(duration).count());
}
double megabytes(uint64_t kilobytes) { return tenths(static_cast<double>(kilobytes) / kKiB); }

json::value or_null(const std::string& text) {
  return text.empty() ? json::value() : json::value(to_utf8(text));
}

void add_output(json::object& object, const Result& result) {
  json::object truncated;
  for (const auto& [name, capture] : {std::pair{"stdout", &result.out}, {"stderr", &result.err}}) {
    const std::string bytes = capture->bytes();
    object[name] = to_utf8(bytes);
    if (!is_utf8(bytes)) object[cat(name, "_bytes")] = bytes_to_json(bytes);
    if (capture->is_cut()) truncated[name] = capture->total();
  }
  object["truncated"] = std::move(truncated);
}

json::value to_json(const wire::Exception& exception) {
  if (exception.name.empty()) return nullptr;
  return json::object{{"name", to_utf8(exception.name)},
                      {"message", to_utf8(exception.message)},
                      {"traceback", to_utf8(exception.traceback)}};
}

// NOLINTNEXTLINE(misc-no-recursion): our values are flat.
void append_text(const json::value& value, std::string& text) {
  std::string_view separator;
  if (const double* number = value.if_double()) {
    text += cat(*number);
  } else if (const auto* array = value.if_array()) {
    text += '[';
    for (const auto& item : *array) append_text(item, text += std::exchange(separator, ","));
    text += ']';
  } else if (const auto* object = value.if_object()) {
    text += '{';
    for (const auto& item : *object) {
      text += cat(std::exchange(separator, ","), json::serialize(item.key()), ':');
      append_text(item.value(), text);
    }
    text += '}';
  } else {
    text += json::serialize(value);
  }
}

}  // namespace

json::object to_json(const Result& result, bool with_output) {
  json::object object{{"id", or_null(result.id)},
                      {"status", name_of(result.status)},
                      {"exit_code", result.exit_code},
                      {"ok", result.ok()},
                      {"reason", or_null(result.reason)}};
  if (with_output) add_output(object, result);
  object["value"] = nullptr;
  object["exception"] = to_json(result.exception);
  auto& files = object["changed_files"].emplace_array();
  for (const auto& [path, size] : result.changed_files) {
    files.emplace_back(json::object{{"path", to_utf8(path)}, {"size", size}});
  }
  object["warnings"] = json::array(result.warnings.begin(), result.warnings.end());
  object["start"] =
      result.start == Start::None ? json::value() : json::value(name_of(result.start));
  const Timing& timing = result.timing;
  object["duration_ms"] = milliseconds(timing.total);
  object["timing"] = json::object{{"queue_ms", milliseconds(timing.queue)},
                                  {"setup_ms", milliseconds(timing.setup)},
                                  {"boot_ms", milliseconds(timing.boot)},
                                  {"execute_ms", milliseconds(timing.execute)},
                                  {"total_ms", milliseconds(timing.total)}};
  object["usage"] = json::object{{"cpu_ms", milliseconds(result.cpu)},
                                 {"memory_peak_mb", megabytes(result.memory_peak_kb)},
                                 {"host_cpu_ms", milliseconds(result.host.cpu)},
                                 {"host_memory_peak_mb", megabytes(result.host.memory_peak_kb)}};
  object["isolation"] = to_json(result.isolation);
  return object;
}

json::object to_json(const Isolation& isolation) {
  json::array layers;
  json::array missing;
  for (const Layer layer : isolation.layers) layers.emplace_back(name_of(layer));
  for (const Gap& gap : isolation.missing) missing.emplace_back(name_of(gap.layer));
  return {{"backend", isolation.backend}, {"layers", layers}, {"missing", missing}};
}

json::object to_json(const Error& error) {
  json::object details{{"code", name_of(error.fault())}, {"message", to_utf8(error.what())}};
  if (error.retry_after() > 0) details["retry_after"] = error.retry_after();
  json::object object;
  object["error"] = std::move(details);
  return object;
}

json::value bytes_to_json(std::string_view bytes) {
  // An escape takes six bytes, so a run of zeros is no text.
  const auto is_escaped = [](uint8_t c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  const size_t escapes = std::ranges::count_if(bytes, is_escaped);
  if (escapes <= 16 + (bytes.size() / 8) && is_utf8(bytes)) return json::string(bytes);
  json::object object;
  object["base64"] = to_base64(bytes);
  return object;
}

std::optional<std::string> bytes_from_json(const json::value& value) {
  if (const auto* text = value.if_string()) return std::string(*text);
  const auto* object = value.if_object();
  const auto* coded =
      object != nullptr && object->size() == 1 ? object->if_contains("base64") : nullptr;
  return coded != nullptr && coded->is_string() ? from_base64(coded->get_string()) : std::nullopt;
}

std::string to_text(const json::value& value) {
  std::string text;
  append_text(value, text);
  return text;
}

}  // namespace cloche
