#include "engine/json.h"

#include <openssl/evp.h>

#include <boost/json/serialize.hpp>
#include <cmath>

namespace cloche {
namespace {

namespace json = boost::json;

constexpr auto kStatusNames = std::to_array<std::string_view>(
    {"exited", "signaled", "timeout", "cpu_limit", "out_of_memory", "cancelled"});

double tenths(double value) { return std::round(value * 10) / 10; }
double milliseconds(Duration duration) {
  return tenths(std::chrono::duration<double, std::milli>(duration).count());
}
double megabytes(uint64_t kilobytes) { return tenths(static_cast<double>(kilobytes) / kKiB); }

json::value or_null(const std::string& text) {
  return text.empty() ? json::value() : json::value(to_utf8(text));
}

std::string base64(std::string_view bytes) {
  std::string text(((bytes.size() + 2) / 3 * 4) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

void add_output(json::object& object, const Result& result) {
  json::object truncated;
  for (const auto& [name, capture] : {std::pair{"stdout", &result.out}, {"stderr", &result.err}}) {
    const std::string bytes = capture->bytes();
    object[name] = to_utf8(bytes);
    if (!is_utf8(bytes)) object[cat(name, "_bytes")] = json::object{{"base64", base64(bytes)}};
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

}  // namespace

json::object to_json(const Result& result) {
  json::object object{{"id", or_null(result.id)},
                      {"status", kStatusNames.at(static_cast<size_t>(result.status))},
                      {"exit_code", result.exit_code},
                      {"ok", result.ok()},
                      {"reason", or_null(result.reason)}};
  add_output(object, result);
  object["value"] = nullptr;
  object["exception"] = to_json(result.exception);
  auto& files = object["changed_files"].emplace_array();
  for (const auto& [path, size] : result.changed_files) {
    files.emplace_back(json::object{{"path", to_utf8(path)}, {"size", size}});
  }
  object["warnings"] = json::array(result.warnings.begin(), result.warnings.end());
  object["start"] = nullptr;
  if (result.start != Start::None)
    object["start"] = result.start == Start::Boot ? "boot" : "snapshot";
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
  json::object object;
  object["error"] =
      json::object{{"code", name_of(error.fault())}, {"message", to_utf8(error.what())}};
  return object;
}

std::string to_text(const json::value& value) {  // NOLINT(misc-no-recursion): our values are flat.
  if (const double* number = value.if_double()) return cat(*number);
  std::vector<std::string> parts;
  if (const auto* array = value.if_array()) {
    for (const auto& item : *array) parts.push_back(to_text(item));
    return cat('[', join(parts, ","), ']');
  }
  if (const auto* object = value.if_object()) {
    for (const auto& item : *object) {
      parts.push_back(cat(json::serialize(item.key()), ':', to_text(item.value())));
    }
    return cat('{', join(parts, ","), '}');
  }
  return json::serialize(value);
}

}  // namespace cloche
