#include "api/json/fields.h"

#include "api/json/compound_fields.h"
#include "api/json/judging.h"
#include "api/requirements.h"
#include "api/validation.h"
#include "base/text_file.h"

namespace cloche {
namespace {

namespace json = boost::json;
using S = Schema;
using In = const Field&;
using To = AnyRequest&;
using From = const RunSpec&;
using Value = json::value;

constexpr unsigned kProgramKinds = kRun | kJudge;
constexpr unsigned kSandboxKinds = kProgramKinds | kSession;
constexpr unsigned kExecKinds = kSandboxKinds | kCell | kCommand;
constexpr unsigned kNetworkKinds = kSandboxKinds | kSetNetwork;
constexpr unsigned kPackageKinds = kSandboxKinds | kInstall;

struct RequestField {
  std::string_view name;
  unsigned kinds;  // The kinds of request that have this field.
  std::string_view description;
  Schema (*schema)();
  void (*read)(In in, To to);
  Value (*write)(From from) = nullptr;  // For a run that is sent to a server. Null leaves it out.
  bool is_required = false;
};

void add_packages(std::vector<std::string> packages, To to) {
  std::ranges::move(packages, std::back_inserter(to.sandbox.packages));
}

std::vector<std::string> requirements_from(const Field& field) {
  const Fd file = reopen(sealed_file("requirements", field.bytes()).get());
  return packages_in(read_text(file.get(), field.name, kMiB, Fault::InvalidRequest), field.name);
}

// clang-format off
constexpr auto kRequestFields = std::to_array<RequestField>({
    {"code", kProgramKinds | kCell, "Up to 1 MiB.", S::bytes,
     [](In in, To to) { to.exec.code = in.bytes(); },
     [](From from) { return bytes_to_json(from.exec.code); }, true},
    {"argv", kCommand, "The program and its arguments.",
     [] { return S::list(S::string()).with("minItems", 1); },
     [](In in, To to) { to.exec.args = in.texts(); }, nullptr, true},
    {"root", kRun | kSession, "Run the code as root, on a writable system of its own.", S::boolean,
     [](In in, To to) { to.sandbox.root = in.flag(); },
     [](From from) { return from.sandbox.root ? Value(true) : Value(); }},
    {"user", kSandboxKinds | kCommand, "USER or USER:GROUP. Any but `user` needs root.", S::string,
     [](In in, To to) { to.sandbox.user = in.text(); },
     [](From from) { return text_or_null(from.sandbox.user); }},
    {"cwd", kSandboxKinds | kCommand, "The working folder, from which relative paths start.",
     S::string, [](In in, To to) { to.sandbox.cwd = in.text(); },
     [](From from) { return text_or_null(from.sandbox.cwd); }},
    {"background", kCommand, "Return the command's number at once.", S::boolean,
     [](In in, To to) { to.background = in.flag(); }},
    {"terminal", kCommand, "Run it on a terminal of this size. It needs `background`.",
     terminal_schema, [](In in, To to) { to.terminal = terminal_from(in); }},
    {"language", kPackageKinds | kCell,
     "python, javascript, typescript or shell, in any case. Also py, python3, js, node, ts, bash, "
     "sh and raw. Outside sessions, also c, cpp, java, go and rust.",
     [] { return S::string().by_default("python"); },
     [](In in, To to) { to.sandbox.language = parse_language(in.text()); },
     [](From from) -> Value { return json::string(name_of(from.sandbox.language)); }},
    {"timeout", kExecKinds, "Seconds, for the code alone.",
     [] {
       const auto most = static_cast<double>(kHighestCeilings.max_timeout);
       return S::number().between(kLeastTimeout, most).by_default(ExecSpec().timeout);
     },
     [](In in, To to) { to.exec.timeout = in.number(); },
     [](From from) -> Value { return from.exec.timeout; }},
    {"memory_mb", kSandboxKinds, "The memory that the code may use.",
     [] { return S::integer().at_least(kLeastMemoryMb).by_default(SandboxSpec().memory_mb); },
     [](In in, To to) { to.sandbox.memory_mb = in.whole(); },
     [](From from) -> Value { return from.sandbox.memory_mb; }},
    {"cpus", kSandboxKinds, "It may be a fraction.",
     [] { return S::number().at_least(kLeastCpus).by_default(SandboxSpec().cpus); },
     [](In in, To to) { to.sandbox.cpus = in.number(); },
     [](From from) -> Value { return from.sandbox.cpus; }},
    {"disk_mb", kSandboxKinds, "The room for the code's files.",
     [] { return S::integer().at_least(1).by_default(SandboxSpec().disk_mb); },
     [](In in, To to) { to.sandbox.disk_mb = in.whole(); },
     [](From from) -> Value { return from.sandbox.disk_mb; }},
    {"max_processes", kSandboxKinds, "Threads count too.",
     [] { return S::integer().between(1, kMostProcesses).by_default(SandboxSpec().max_processes); },
     [](In in, To to) { to.sandbox.max_processes = in.whole(); },
     [](From from) -> Value { return from.sandbox.max_processes; }},
    {"limits", kExecKinds, "Further limits, by name.", limits_schema,
     [](In in, To to) {
       in.each([&](const std::string& name, In limit) { set_limit(to, name, limit.number()); });
     },
     [](From from) -> Value { return object_of(limits_in(from)); }},
    {"env_vars", kExecKinds, "Environment variables.",
     [] {
       json::object unused;
       const json::object names = variable_name_schema().render(unused);
       return S::map(S::string()).with("maxProperties", kMostVariables).with("propertyNames", names);
     },
     [](In in, To to) {
       in.each([&](const std::string& name, In value) { to.exec.env_vars[name] = value.text(); });
     },
     [](From from) -> Value { return object_of(from.exec.env_vars); }},
    {"stdin", kRun | kCell | kCommand, "The code's input.", S::bytes,
     [](In in, To to) { to.exec.input = in.bytes(), to.has_input = true; }},
    {"args", kProgramKinds, "The program's arguments.", [] { return S::list(S::string()); },
     [](In in, To to) { to.exec.args = in.texts(); },
     [](From from) -> Value { return array_of(from.exec.args); }},
    {"files", kProgramKinds, "By path in the guest, from its working folder.", files_schema,
     [](In in, To to) { to.files.inline_files = files_from(in); },
     [](From from) -> Value { return files_to_json(from); }},
    {"download", kRun, "Paths or globs.",
     [] { return S::list(S::string().with("minLength", 1)).with("maxItems", kMostDownloads); },
     [](In in, To to) { to.files.downloads = in.texts(); },
     [](From from) -> Value { return array_of(from.files.downloads); }},
    {"packages", kPackageKinds,
     "Such as rich>=13 or lodash@4. From npm for JavaScript and TypeScript, and otherwise from PyPI.",
     [] { return S::list(S::string()).with("maxItems", kMostPackages); },
     [](In in, To to) { add_packages(in.texts(), to); },
     [](From from) -> Value { return array_of(from.sandbox.packages); }},
    {"requirements", kPackageKinds, "The content of a requirements.txt or a package.json.", S::bytes,
     [](In in, To to) { add_packages(requirements_from(in), to); }},
    {"validate_packages", kPackageKinds, "Allow only the packages on the allowlist.",
     [] { return S::boolean().by_default(true); },
     [](In in, To to) { to.sandbox.validate_packages = in.flag(); },
     [](From from) -> Value { return from.sandbox.validate_packages; }},
    {"allow_network", kNetworkKinds, "Open the public internet.", S::boolean,
     [](In in, To to) { to.sandbox.network.allow_network = in.flag(); },
     [](From from) {
       const auto& is_allowed = from.sandbox.network.allow_network;
       return is_allowed ? Value(*is_allowed) : Value();
     }},
    {"allowed_domains", kNetworkKinds,
     "Open only these names, such as example.com, *.example.com or example.com:443.",
     [] { return S::list(S::string()).with("maxItems", kMostDomains); },
     [](In in, To to) { to.sandbox.network.allowed_domains = in.texts(); },
     [](From from) {
       const auto& domains = from.sandbox.network.allowed_domains;
       return domains ? Value(array_of(*domains)) : Value();
     }},
    {"allow_registries", kNetworkKinds, "Let pip, uv, npm and apt read from the server's registries.",
     S::boolean, [](In in, To to) { to.sandbox.network.allow_registries = in.flag(); },
     [](From from) { return from.sandbox.network.allow_registries ? Value(true) : Value(); }},
    {"secrets", kNetworkKinds, "By variable. The code gets a placeholder, and may reach the hosts.",
     secrets_schema, [](In in, To to) { to.sandbox.network.secrets = secrets_from(in); },
     [](From from) { return secrets_to_json(from.sandbox.network.secrets); }},
    {"expose_ports", kRun | kSession, "Ports of the guest to open on the server's loopback.",
     ports_schema,
     [](In in, To to) { to.sandbox.network.ports = ports_from(in); },
     [](From from) -> Value { return ports_to_json(from.sandbox.network.ports); }},
    {"image", kSandboxKinds, "One that the operator has listed or the key has made, or docker://NAME.",
     [] { return S::string().by_default("default"); },
     [](In in, To to) { to.sandbox.image = in.text(); },
     [](From from) -> Value { return json::string(from.sandbox.image); }},
    {"backend", kSandboxKinds, "By default the operator's choice.",
     [] {
       std::vector names(kBackendNames.begin(), kBackendNames.end());
       names.insert(names.begin(), kAutoBackend);
       return S::among(names);
     },
     [](In in, To to) { to.sandbox.backend = parse_backend(in.text()); },
     [](From from) { return text_or_null(from.sandbox.backend); }},
    {"require", kSandboxKinds, "Refuse to run without these isolation layers.",
     [] { return S::list(S::among(kIsolationLayerNames).named("Layer")); },
     [](In in, To to) {
       for (const auto& name : in.texts()) to.sandbox.require.push_back(parse_isolation_layer(name));
     },
     [](From from) -> Value {
       json::array names;
       for (const IsolationLayer layer : from.sandbox.require) names.emplace_back(name_of(layer));
       return names;
     }},
    {"cold", kSandboxKinds, "Boot the sandbox, using no snapshot or pool.", S::boolean,
     [](In in, To to) { to.sandbox.cold = in.flag(); },
     [](From from) -> Value { return from.sandbox.cold; }},
    {"id", kExecKinds, "Any label. The result repeats it.",
     [] { return S::string().with("maxLength", kLongestId); },
     [](In in, To to) { to.exec.id = in.text(); },
     [](From from) { return text_or_null(from.exec.id); }},
    {"tests", kJudge, "Each has `expected`, `code` or both. The limits are for each.", tests_schema,
     [](In in, To to) { to.tests = tests_from(in); }, nullptr, true},
    {"compare", kJudge, "How stdout is compared with `expected`.", comparison_schema,
     [](In in, To to) { to.compare = comparison_from(in); }},
    {"stop_at_failure", kJudge, "Run no test after one that fails.", S::boolean,
     [](In in, To to) { to.stop_at_failure = in.flag(); }},
    {"compile_timeout", kJudge, "Seconds. By default 30.",
     [] { return S::number().at_least(kLeastTimeout); },
     [](In in, To to) { to.compile_timeout = in.number(); }},
    {"idle_timeout", kSession, "Seconds. By default 3600.", [] { return S::number().at_least(1); },
     [](In in, To to) { to.idle_timeout = in.number(); }},
    {"max_lifetime", kSession, "Seconds. By default the server's ceiling.",
     [] { return S::number().at_least(1); },
     [](In in, To to) { to.max_lifetime = in.number(); }},
    {"on_idle", kSession,
     "What happens after idle_timeout. By default a session pauses, unless a connection holds it.",
     [] { return S::among({"end", "pause"}); },
     [](In in, To to) {
       to.pauses_when_idle = in.text() == "pause";
       if (in.text() != "pause" && in.text() != "end")
         refuse("on_idle is ", quote(in.text()), "; choose end or pause");
     }},
    {"metadata", kSession, "Any labels, which the session's description repeats.",
     [] { return S::map(S::string()); },
     [](In in, To to) { to.metadata = in.text_map(); }},
    {"context", kCell, "Each name has its own interpreter, and so its own variables.", S::string,
     [](In in, To to) { to.context = in.text(); }},
    {"structured_output", kCell, "In Python: add the data behind values, tables and charts.",
     S::boolean, [](In in, To to) { to.structured_output = in.flag(); }},
    {"tools", kSession, "The caller's functions that the code can call.", tools_schema,
     [](In in, To to) { to.tools = tools_from(in); }},
    {"on_failure", kSession,
     "With rollback, a cell that meets a limit or loses its interpreter is undone.",
     [] { return S::among({"keep", "rollback"}); },
     [](In in, To to) {
       to.rolls_back = in.text() == "rollback";
       if (!to.rolls_back && in.text() != "keep")
         refuse("on_failure is ", quote(in.text()), "; choose keep or rollback");
     }},
});
// clang-format on

const RequestField& field_named(std::string_view name, RequestKind kind) {
  std::vector<std::string_view> known;
  for (const RequestField& field : kRequestFields) {
    if ((field.kinds & kind) != 0 && known.emplace_back(field.name) == name) return field;
  }
  refuse_unknown_field(name, known);
}

}  // namespace

void read_request(const json::object& object, RequestKind kind, AnyRequest& request) {
  for (const auto& member : object) {
    const RequestField& field = field_named(member.key(), kind);
    if (!member.value().is_null()) field.read({std::string(field.name), member.value()}, request);
  }
}

json::object to_json(const RunSpec& run) {
  json::object object;
  for (const RequestField& field : kRequestFields) {
    Value value = field.write != nullptr ? field.write(run) : Value();
    if (!value.is_null()) object[field.name] = std::move(value);
  }
  return object;
}

Schema request_schema(RequestKind kind) {
  S::Properties properties;
  for (const RequestField& field : kRequestFields) {
    if ((field.kinds & kind) == 0) continue;
    const Schema schema = field.is_required ? field.schema() : field.schema().or_null().optional();
    properties.emplace_back(field.name, schema.described(field.description));
  }
  return S::object(properties)
      .described(
          "Null is the same as leaving a field out. The server's ceilings may be lower than these "
          "limits.");
}

}  // namespace cloche
