#include "api/validation.h"

#include <cmath>

#include "api/secrets.h"
#include "net/policy.h"
#include "wire/pattern.h"

namespace cloche {
namespace {

constexpr size_t kMostToolBytes = kMiB;
constexpr size_t kLargestMetadata = 32 * kKiB;
constexpr size_t kLongestUser = 256;
constexpr int64_t kMostSwapPerMb = 4;
constexpr size_t kLargestHeldInput = kMiB;
// Both keep exec well inside the kernel's limits.
constexpr size_t kLongestString = (128 * kKiB) - 1;
constexpr size_t kMostStringBytes = kMiB;

bool is_whole(double value) { return std::abs(value) < 1e15 && value == std::floor(value); }

template <class Number>
void check_range(std::string_view name, Number value, Number least, Number most,
                 std::string_view setting = "") {
  if (value >= least && value <= most) return;
  const auto spell = [](Number number) {
    return is_whole(static_cast<double>(number)) ? cat(static_cast<int64_t>(number)) : cat(number);
  };
  const bool is_settable = value > most && !setting.empty();
  refuse(name, " is ", spell(value), "; it must be from ", spell(least), " to ", spell(most),
         is_settable ? cat(" (the setting ", setting, " raises that)") : "");
}

// Python alone can read other encodings, if one of the first two lines declares one.
bool declares_encoding(std::string_view code) {
  auto lines = split(code, '\n');
  lines.resize(2);
  return std::ranges::any_of(lines, [](std::string_view line) {
    return trim(line).starts_with('#') && (line.find("coding:") != std::string_view::npos ||
                                           line.find("coding=") != std::string_view::npos);
  });
}

void check_code(const ExecSpec& exec, Language language) {
  const std::string label = exec.id.empty() ? "the code" : quote(exec.id);
  if (exec.code.size() > kLargestCode) {
    refuse(label, " is ", exec.code.size(), " bytes, and the limit is ", kLargestCode,
           "; upload data as a file instead");
  }
  if (!is_utf8(exec.code) && (language != Language::Python || !declares_encoding(exec.code))) {
    refuse(label, " is not valid UTF-8; save it as UTF-8");
  }
}

void check_strings(const ExecSpec& exec) {
  size_t total = 0;
  const auto check_one = [&](const std::string& label, std::string_view text) {
    if (text.find('\0') != std::string_view::npos || !is_utf8(text)) {
      refuse(label, " has a NUL, or is not UTF-8 text; pass such bytes on stdin or in a file");
    }
    total += text.size() + 1 + sizeof(char*);
    if (text.size() > kLongestString || total > kMostStringBytes) {
      refuse(label, " passes the limit of ", kLongestString, " bytes each, or ", kMostStringBytes,
             " for all args and env_vars; pass large values on stdin or in a file");
    }
  };
  if (exec.env_vars.size() > kMostVariables) {
    refuse("env_vars has ", exec.env_vars.size(), " variables, and the limit is ", kMostVariables,
           "; pass the rest in a file");
  }
  for (const auto& [name, value] : exec.env_vars) {
    if (!is_variable_name(name)) {
      refuse(quote(name),
             " is not a variable name; use letters, digits and _, with no digit first");
    }
    check_one(cat("the variable ", quote(name)), cat(name, '=', value));
  }
  for (const auto& arg : exec.args) check_one(cat("the argument ", quote(arg)), arg);
}

bool is_path(std::string_view text) {
  return !text.empty() && text.size() < 4000 && text.find('\0') == std::string_view::npos;
}

void check_writable(const SandboxSpec& sandbox, const std::string& path, bool may_be_folder) {
  const std::string full = is_path(path) ? wire::in_guest(path, {wire::in_guest(sandbox.cwd)}) : "";
  if (sandbox.root && full.size() > 1) return;
  for (const std::string_view folder : wire::writable_folders()) {
    if (full.starts_with(cat(folder, '/')) || (full == folder && may_be_folder)) return;
  }
  refuse("cannot upload to ", quote(path),
         "; give a path in the guest's home or /tmp, or set root");
}

void check_files(const SandboxSpec& sandbox, const FileSpec& files) {
  for (const auto& upload : files.uploads) check_writable(sandbox, upload.guest, true);
  for (const auto& [entry, content] : files.inline_files) {
    check_writable(sandbox, entry.name, entry.kind == wire::EntryKind::Directory);
    if (entry.kind == wire::EntryKind::Link && !is_path(entry.link_target)) {
      refuse("the link ", quote(entry.name), " has no valid target; give it a path");
    }
  }
  check_downloads(files.downloads, {wire::in_guest(sandbox.cwd)});
  // A result names its downloads without knowing where an image has its working folder.
  for (const fs::path path : files.downloads) {
    if ((sandbox.root || !sandbox.cwd.empty()) && *path.lexically_normal().begin() == "..")
      refuse("cannot download ", quote(path.native()), " with root or cwd; give its absolute path");
  }
}

void check_packages(const SandboxSpec& sandbox, const Ceilings& ceilings) {
  if (sandbox.packages.size() > kMostPackages) {
    refuse("there are ", sandbox.packages.size(), " packages, and the limit is ", kMostPackages,
           "; leave out their dependencies, or put them in an image's recipe");
  }
  if (!sandbox.validate_packages && !ceilings.allow_unlisted) {
    refuse("validate_packages is false (--no-validation), which is forbidden here; name only ",
           "listed packages, or have allow_unlisted set");
  }
  const auto specs = sandbox.parsed_packages();
  const auto twice = std::ranges::adjacent_find(specs, {}, &PackageSpec::name);
  if (twice != specs.end() && sandbox.registry() == wire::Registry::Npm)
    refuse("packages has both ", quote(twice[0].text), " and ", quote(twice[1].text), "; keep one");
}

void check_secret_names(const SandboxSpec& sandbox, const ExecSpec& exec) {
  for (const auto& [name, secret] : sandbox.network.secrets) {
    if (exec.env_vars.contains(name))
      refuse(name, " is both a secret and in env_vars; leave it out of env_vars");
  }
}

void check_network(const net::Access& network, const Ceilings& ceilings) {
  if (const auto& domains = network.allowed_domains) {
    if (network.allow_network == false) {
      refuse("allowed_domains turns the network on, but allow_network is false; leave one out");
    }
    if (domains->size() > kMostDomains) {
      refuse("allowed_domains has ", domains->size(), " names, and the limit is ", kMostDomains,
             "; use wildcards, as in *.example.com");
    }
    for (const std::string& domain : *domains) net::Domain::parse(domain);
  }
  if (network.secrets.size() > kMostSecrets)
    refuse("there are ", network.secrets.size(), " secrets; give up to ", kMostSecrets);
  for (const auto& [name, secret] : network.secrets) check_secret_form(name, secret);
  if (network.allow_registries && ceilings.allow_registries == false) {
    refuse("allow_registries is forbidden here, as it lends the operator's logins; use packages, ",
           "or have the setting allow_registries set");
  }
  if (network.allow_registries && !ceilings.allow_unlisted) {
    refuse("allow_registries is forbidden here, as it takes any package; use packages, or have ",
           "the setting allow_unlisted set");
  }
  net::check_ports(network.ports);
  if (network.goes_out() && !ceilings.allow_network)
    refuse("the network is forbidden here; run without it, or have the setting allow_network set");
  if (!network.ports.empty() && ceilings.allow_ports == false) {
    refuse("expose_ports is forbidden here, as such ports carry no authentication; have the ",
           "setting allow_ports set");
  }
}

void check_limit(const NamedLimit& limit, std::optional<double> value) {
  if (!value) return;
  check_range(limit.name, *value, limit.least, limit.most);
  if (limit.is_whole && !is_whole(*value))
    refuse(limit.name, " is ", *value, "; it must be a whole number");
}

void check_exec(const ExecSpec& exec, Language language, const Ceilings& ceilings) {
  check_range("timeout", exec.timeout, kLeastTimeout, static_cast<double>(ceilings.max_timeout),
              ceilings.max_timeout < kHighestCeilings.max_timeout ? "max_timeout" : "");
  for (const NamedLimit& limit : kNamedLimits) {
    if (limit.of_exec != nullptr) check_limit(limit, exec.limits.*limit.of_exec);
  }
  if (exec.id.size() > kLongestId) {
    refuse("id is ", exec.id.size(), " bytes, and the limit is ", kLongestId, "; shorten it");
  }
  check_code(exec, language);
  check_strings(exec);
}

void check_tools(const std::vector<Tool>& tools) {
  size_t bytes = 0;
  for (size_t index = 0; index < tools.size(); ++index) {
    const Tool& tool = tools[index];
    const std::string label = cat("tools[", index, ']');
    if (!is_variable_name(tool.name)) {
      refuse(label, " is named ", quote(tool.name),
             "; use letters, digits and _, with no digit first");
    }
    if (std::ranges::count(tools, tool.name, &Tool::name) > 1) {
      refuse("two tools are named ", quote(tool.name), "; rename one");
    }
    const std::string text = tool.name + tool.signature + tool.description;
    if (!tool.signature.starts_with('(') || text.find('\0') != std::string::npos) {
      refuse(label, " is malformed; give a signature such as (query: str), and no NUL characters");
    }
    bytes += text.size();
    if (tools.size() > kMostTools || bytes > kMostToolBytes) {
      refuse("tools passes the limit of ", kMostTools, ", or ", kMostToolBytes,
             " bytes; give fewer");
    }
  }
}

}  // namespace

void check_guest_path(std::string_view field, const std::string& path) {
  if (!is_path(path))
    refuse(field, " is ", quote(path), "; give a path in the guest, of under 4000 bytes");
}

void check_context(const std::string& name) {
  if (name.size() > 64 || !is_made_of(name, "_-"))
    refuse("context is ", quote(name), "; give a name of up to 64 letters, digits and _-");
}

void check_login(const SandboxSpec& sandbox) {
  const std::string& user = sandbox.user;
  if (!sandbox.cwd.empty()) check_guest_path("cwd", sandbox.cwd);
  if (user.size() > kLongestUser || !is_made_of(user, "_-.$@:"))
    refuse("user is ", quote(user), "; give USER or USER:GROUP, each a name or a number");
  if (!sandbox.root && !user.empty() && user != "user" && user != cat(wire::kUser))
    refuse("user is ", quote(user), ", and a sandbox without root has only 'user'; set root");
}

void check_downloads(const std::vector<std::string>& patterns, const wire::Folders& folders) {
  if (patterns.size() > kMostDownloads) {
    refuse("download has ", patterns.size(), " paths, and the limit is ", kMostDownloads,
           "; name a folder, or use a wildcard");
  }
  for (const auto& pattern : patterns) {
    const std::string full = is_path(pattern) ? wire::in_guest(pattern, folders) + '/' : "//";
    if (full == "//" || full.starts_with("/proc/") || full.starts_with("/sys/")) {
      refuse("cannot download ", quote(pattern), "; name an ordinary file or folder in the guest");
    }
  }
}

void validate(const SandboxSpec& sandbox, const Ceilings& ceilings) {
  check_range("memory_mb", sandbox.memory_mb, kLeastMemoryMb, ceilings.max_memory_mb,
              "max_memory_mb");
  check_range("cpus", sandbox.cpus, kLeastCpus, static_cast<double>(ceilings.max_cpus), "max_cpus");
  check_range<int64_t>("disk_mb", sandbox.disk_mb, 1, ceilings.max_disk_mb, "max_disk_mb");
  check_range<int64_t>("max_processes", sandbox.max_processes, 1, kMostProcesses);
  for (const NamedLimit& limit : kNamedLimits) {
    if (limit.of_sandbox != nullptr) check_limit(limit, sandbox.limits.*limit.of_sandbox);
  }
  if (sandbox.limits.swap_mb > kMostSwapPerMb * sandbox.memory_mb) {
    refuse("swap_mb is more than ", kMostSwapPerMb,
           " times memory_mb, which must hold the compressed pages; lower it");
  }
  check_range<int64_t>("connections", static_cast<int64_t>(sandbox.max_connections()), 1,
                       ceilings.max_guest_connections, "max_guest_connections");
  if (const auto& allowed = ceilings.backends;
      allowed && !sandbox.backend.empty() && std::ranges::count(*allowed, sandbox.backend) == 0) {
    refuse("the backend ", quote(sandbox.backend), " is forbidden here; choose ",
           join(*allowed, " or "), ", or have it added to the setting backends");
  }
  if (sandbox.root && !ceilings.allow_root)
    refuse("root is forbidden here; run without it, or have the setting allow_root set");
  check_login(sandbox);
  check_packages(sandbox, ceilings);
  check_network(sandbox.network, ceilings);
}

void check_network_change(const SessionSpec& session, const net::Access& network,
                          const Ceilings& ceilings) {
  check_network(network, ceilings);
  check_secret_names({.network = network}, session.exec);
}

void validate(const RunSpec& run, const Ceilings& ceilings) {
  check_exec(run.exec, run.sandbox.language, ceilings);
  validate(run.sandbox, ceilings);
  check_secret_names(run.sandbox, run.exec);
  check_files(run.sandbox, run.files);
}

void validate(const JudgeSpec& judge, const Ceilings& ceilings) {
  const RunSpec& run = judge.run;
  validate(run, ceilings);
  if (judge.tests.empty())
    refuse(R"(there are no tests; give a list such as [{"stdin": "1 2", "expected": "3"}])");
  if (run.sandbox.root || !run.sandbox.network.ports.empty())
    refuse("a submission cannot be judged with root or with ports; leave those out");
  if (judge.compile_timeout) {
    check_range("compile_timeout", *judge.compile_timeout, kLeastTimeout,
                static_cast<double>(ceilings.max_timeout));
  }
  for (const TestCase& test : judge.tests) {
    if (!test.code) continue;
    const Language language = run.sandbox.language;
    if (is_compiled(language) || language == Language::Shell) {
      refuse("a test cannot have code in ", name_of(language),
             "; give it stdin and expected, or use python, javascript or typescript");
    }
    check_code({.id = "a test's code", .code = *test.code}, Language::JavaScript);
  }
}

void validate(const SessionSpec& session, const Ceilings& ceilings) {
  check_interpreted(session.sandbox.language);
  for (const auto& [name, seconds] : {std::pair("idle_timeout", session.idle_timeout),
                                      std::pair("max_lifetime", session.max_lifetime)}) {
    if (seconds < 1 || seconds > static_cast<double>(ceilings.max_lifetime))
      refuse(name, " is ", seconds, "; it must be from 1 to ", ceilings.max_lifetime,
             " seconds (max_lifetime)");
  }
  size_t metadata_bytes = 0;
  for (const auto& [name, value] : session.metadata)
    metadata_bytes += name.size() + value.size() + 2;
  if (metadata_bytes > kLargestMetadata)
    refuse("metadata passes the limit of ", kLargestMetadata,
           " bytes; keep large values in a file");
  check_tools(session.tools);
  check_exec(session.exec, session.sandbox.language, ceilings);
  validate(session.sandbox, ceilings);
  check_secret_names(session.sandbox, session.exec);
}

void validate(const CellSpec& cell, const Ceilings& ceilings) {
  if (cell.exec.input.size() > kLargestHeldInput) {
    refuse("stdin is ", cell.exec.input.size(), " bytes, and a cell's limit is ", kLargestHeldInput,
           "; write a file, or use a command");
  }
  check_context(cell.options.context);
  check_interpreted(cell.language);
  check_exec(cell.exec, cell.language, ceilings);
}

void validate(const CommandSpec& command, const Ceilings& ceilings) {
  const ExecSpec& exec = command.exec;
  if (exec.args.empty() || exec.args[0].empty())
    refuse(R"(argv names no program; give a list such as ["ls", "-l"])");
  if (command.terminal && (!command.background || command.has_input))
    refuse("a terminal's input is written as it runs; set background, and leave out stdin");
  check_exec(exec, Language::Shell, ceilings);
  if (command.background && exec.input.size() > kLargestHeldInput) {
    refuse("stdin is ", exec.input.size(), " bytes, and the limit in the background is ",
           kLargestHeldInput, "; write to the command instead");
  }
}

}  // namespace cloche
