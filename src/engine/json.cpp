#include "engine/json.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cmath>
#include <cstring>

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

json::value to_json(const Exception& exception) {
  if (exception.name.empty()) return nullptr;
  return json::object{{"name", to_utf8(exception.name)},
                      {"message", to_utf8(exception.message)},
                      {"traceback", to_utf8(exception.traceback)}};
}

json::array displays_of(const Result& result, std::vector<std::string>& warnings) {
  json::array bundles;
  for (const auto& text : result.displays) {
    boost::system::error_code malformed;
    json::value bundle = json::parse(text, malformed);
    if (bundle.is_object()) bundles.push_back(std::move(bundle));
  }
  if (bundles.size() < result.displays.size()) {
    warnings.emplace_back("a display was left out, as it is malformed or over 32 levels deep");
  }
  return bundles;
}

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
void append_text(const json::value& value, std::string& text) {
  std::string_view separator;
  if (const double* number = value.if_double()) {
    text += std::isfinite(*number) ? cat(*number) : "null";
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
  object["value"] = result.value ? json::value(to_utf8(*result.value)) : json::value();
  object["exception"] = to_json(result.exception);
  std::vector<std::string> warnings = result.warnings;
  if (with_output) object["displays"] = displays_of(result, warnings);
  auto& variables = object["variables"].emplace_object();
  for (const auto& [name, type, text] : result.variables) {
    variables[to_utf8(name)] = json::object{{"type", to_utf8(type)}, {"text", to_utf8(text)}};
  }
  object["state"] = to_json(result.state);
  auto& files = object["changed_files"].emplace_array();
  for (const auto& [path, size] : result.changed_files) {
    files.emplace_back(json::object{{"path", name_to_utf8(path)}, {"size", size}});
  }
  auto& denied = object["denied"].emplace_array();
  for (const auto& [host, port, reason] : result.denied) {
    denied.emplace_back(json::object{{"host", to_utf8(host)}, {"port", port}, {"reason", reason}});
  }
  object["exposed_ports"] = to_json(result.exposed_ports);
  object["warnings"] = json::array(warnings.begin(), warnings.end());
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

json::array to_json(const std::vector<net::PortMapping>& ports) {
  json::array all;
  for (const auto& port : ports) {
    all.emplace_back(
        json::object{{"internal", port.internal},
                     {"external", port.external},
                     {"protocol", port.protocol()},
                     {"host", "127.0.0.1"},
                     {"url", cat(port.is_udp ? "udp" : "http", "://127.0.0.1:", port.external)}});
  }
  return all;
}

json::value to_json(State state) {
  if (state == State::None) return nullptr;
  if (state == State::RolledBack) return "rolled_back";
  return json::string(state == State::Kept ? "kept" : "lost");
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
  if (const char* name = strerrorname_np(error.system_error());
      name != nullptr && error.fault() == Fault::FileError) {
    details["errno"] = name;
  }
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
