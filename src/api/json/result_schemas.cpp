// The schemas of what results.cpp writes. The end-to-end tests hold every reply against them.
#include "api/json/results.h"

namespace cloche {
namespace {

using S = Schema;

Schema all_numbers(std::initializer_list<std::string_view> names) {
  S::Properties properties;
  for (const std::string_view name : names) properties.emplace_back(name, S::number());
  return S::object(properties);
}

}  // namespace

Schema reply_schema(Schema::Properties properties) {
  properties.emplace(properties.begin(), "event",
                     S::among({"result"}).described("Only in a stream.").optional());
  return S::object(properties);
}

Schema result_schema() {
  const Schema text = S::string();
  const Schema exact_output = S::bytes().described("Only if that stream is not UTF-8.").optional();
  const Schema variable = S::object({{"type", text}, {"text", text}});
  const Schema denial = S::object({{"host", text}, {"port", S::integer()}, {"reason", text}});
  const Schema result = reply_schema({
      {"id", text.or_null()},
      {"status", S::among(kStatusNames)},
      {"exit_code", S::integer()},
      {"ok", S::boolean()},
      {"reason", text.or_null().described("Why the code was ended, unless it exited.")},
      {"stdout", text},
      {"stderr", text},
      {"stdout_bytes", exact_output},
      {"stderr_bytes", exact_output},
      {"truncated", truncated_schema()},
      {"value", text.or_null()},
      {"exception", S::object({{"name", text}, {"message", text}, {"traceback", text}}).or_null()},
      {"displays", S::list(S::any_object()).described("MIME bundles, as in Jupyter.")},
      {"variables", S::map(variable).described("In a session, what the cell defined or rebound.")},
      {"state", interpreter_state_schema()},
      {"changed_files", S::list(S::object({{"path", text}, {"size", S::integer()}}))},
      {"downloads", S::map(S::bytes())},
      {"denied", S::list(denial).described("Connections that the policy refused.")},
      {"exposed_ports", exposed_ports_schema()},
      {"warnings", S::list(text)},
      {"warning_codes", S::list(S::among(kWarningNames)).described("One for each warning.")},
      {"start", start_schema()},
      {"duration_ms", S::number()},
      {"timing", all_numbers({"queue_ms", "setup_ms", "boot_ms", "execute_ms", "total_ms"})},
      {"usage", all_numbers({"cpu_ms", "memory_peak_mb", "host_cpu_ms", "host_memory_peak_mb"})},
      {"isolation", isolation_schema()},
  });
  return result.named("Result");
}

Schema exposed_port_schema() {
  const Schema port = S::object({
      {"internal", S::integer()},
      {"external", S::integer()},
      {"protocol", S::among({"tcp", "udp"})},
      {"host", S::string().described("The loopback address of the server's host.")},
      {"url", S::string()},
  });
  return port.named("ExposedPort");
}

Schema exposed_ports_schema() { return S::list(exposed_port_schema()).named("ExposedPorts"); }

Schema interpreter_state_schema() {
  return S::among({"kept", "lost", "rolled_back"}).or_null().described("Of a cell's interpreter.");
}

Schema start_schema() { return S::among({"pool", "snapshot", "boot"}).or_null(); }

Schema truncated_schema() {
  return S::object({{"stdout", S::integer().optional()}, {"stderr", S::integer().optional()}})
      .described("The true size of each stream that was cut.");
}

Schema isolation_schema() {
  const Schema layers = S::list(S::among(kIsolationLayerNames).named("Layer"));
  return S::object({{"backend", S::string()}, {"layers", layers}, {"missing", layers}});
}

Schema problem_schema() {
  std::vector<std::string_view> codes;
  for (auto code = 0; code <= static_cast<int>(Fault::ConnectionLost); ++code)
    codes.push_back(name_of(static_cast<Fault>(code)));
  const Schema problem = S::object({
      {"code", S::among(codes)},
      {"message", S::string().described("The cause and the remedy.")},
      {"retry_after", S::integer().described("Seconds. Nothing has run.").optional()},
      {"errno", S::string().described("With file_error, its kind, such as ENOENT.").optional()},
  });
  return problem.named("Problem");
}

Schema error_schema() {
  const Schema event = S::among({"error"}).described("Only in a stream.").optional();
  return S::object({{"event", event}, {"error", problem_schema()}}).named("Error");
}

}  // namespace cloche
