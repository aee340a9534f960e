#include "api/json/results.h"

#include <cmath>
#include <cstring>

#include "api/json/exact.h"

namespace cloche {
namespace {

namespace json = boost::json;

double tenths(double value) { return std::round(value * 10) / 10; }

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

json::array displays_of(const Result& result, std::vector<Warning>& warnings) {
  json::array bundles;
  for (const auto& text : result.displays) {
    json::value bundle = parse_exactly(text);
    if (bundle.is_object()) bundles.push_back(std::move(bundle));
  }
  if (bundles.size() < result.displays.size()) {
    warnings.push_back(
        {WarningCode::DisplayDropped, cat("a display was left out, as it is malformed or over ",
                                          kDeepestDisplay, " levels deep")});
  }
  return bundles;
}

}  // namespace

json::object to_json(const Result& result, bool with_output) {
  json::object object{{"id", text_or_null(result.id)},
                      {"status", name_of(result.status)},
                      {"exit_code", result.exit_code},
                      {"ok", result.ok()},
                      {"reason", text_or_null(result.reason)}};
  if (with_output) add_output(object, result);
  object["value"] = result.value ? json::value(to_utf8(*result.value)) : json::value();
  object["exception"] = to_json(result.exception);
  std::vector<Warning> warnings = result.warnings;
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
  add_warnings(object, warnings);
  object["start"] =
      result.start == Start::None ? json::value() : json::value(name_of(result.start));
  const Timing& timing = result.timing;
  object["duration_ms"] = to_milliseconds(timing.total);
  object["timing"] = json::object{{"queue_ms", to_milliseconds(timing.queue)},
                                  {"setup_ms", to_milliseconds(timing.setup)},
                                  {"boot_ms", to_milliseconds(timing.boot)},
                                  {"execute_ms", to_milliseconds(timing.execute)},
                                  {"total_ms", to_milliseconds(timing.total)}};
  object["usage"] = json::object{{"cpu_ms", to_milliseconds(result.cpu)},
                                 {"memory_peak_mb", to_megabytes(result.memory_peak_kb)},
                                 {"host_cpu_ms", to_milliseconds(result.host_cpu)},
                                 {"host_memory_peak_mb", to_megabytes(result.host_memory_peak_kb)}};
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

json::value to_json(InterpreterState state) {
  if (state == InterpreterState::None) return nullptr;
  if (state == InterpreterState::RolledBack) return "rolled_back";
  return json::string(state == InterpreterState::Kept ? "kept" : "lost");
}

json::object to_json(const Isolation& isolation) {
  json::array layers;
  json::array missing;
  for (const IsolationLayer layer : isolation.layers) layers.emplace_back(name_of(layer));
  for (const MissingLayer& gap : isolation.missing) missing.emplace_back(name_of(gap.layer));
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

void add_warnings(json::object& reply, const std::vector<Warning>& warnings) {
  for (const char* name : {"warnings", "warning_codes"}) reply.emplace(name, json::array());
  for (const Warning& warning : warnings) {
    reply["warnings"].as_array().emplace_back(warning.message);
    reply["warning_codes"].as_array().emplace_back(name_of(warning.code));
  }
}

double to_megabytes(uint64_t kilobytes) { return tenths(static_cast<double>(kilobytes) / kKiB); }

double to_milliseconds(Duration duration) {
  return tenths(std::chrono::duration<double, std::milli>(duration).count());
}

}  // namespace cloche
