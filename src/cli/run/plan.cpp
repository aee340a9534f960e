#include "cli/run/plan.h"

#include <cmath>

#include "api/requirements.h"
#include "api/secrets.h"
#include "api/uploads.h"
#include "api/validation.h"
#include "base/text_file.h"
#include "cli/run/env_file.h"
#include "cli/run/source.h"
#include "config/setting_reader.h"
#include "jail/capacity.h"
#include "wire/pattern.h"

namespace cloche::cli {
namespace {

constexpr int64_t kMostDefaultJobs = 10;

template <class Number>
void read_number(std::string_view option, const std::optional<std::string>& text, Number& into) {
  if (!text) return;
  const auto value = parse_number<Number>(*text);
  if (!value) {
    refuse(option, " is ", quote(*text), "; give a ", std::is_integral_v<Number> ? "whole " : "",
           "number, with no unit");
  }
  into = *value;
}

std::pair<std::string, std::string> split_assignment(std::string_view option,
                                                     std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    refuse(option, ' ', quote(text), " has no =; write NAME=VALUE");
  }
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

void read_environment(const Arguments& arguments, RunSpec& spec) {
  for (const auto& path : arguments.env_files) {
    const std::string text = read_text_file(path, kMiB, Fault::InvalidRequest);
    for (const auto& [name, value] : parse_env_file(text, quote(path)))
      spec.exec.env_vars[name] = value;
  }
  for (const auto& text : arguments.env) {
    const auto [name, value] = split_assignment("-e", text);
    spec.exec.env_vars[name] = value;
  }
}

// A wrong argument may hold a value, so it is not quoted.
void add_secret(const std::string& text, net::Secrets& secrets) {
  const size_t at = text.find('@');
  const std::string name = text.substr(0, at);
  if (!is_variable_name(name))
    refuse("--secret takes NAME@HOST, and reads the value from your variable NAME; write it so");
  net::Secret& secret = secrets[name];
  secret.is_operators = at == std::string::npos && secret.hosts.empty();
  if (at == std::string::npos) return;
  secret.value = variable(name);
  if (secret.value.empty()) refuse("--secret ", name, " needs the variable ", name, "; export it");
  for (const auto host : split(std::string_view(text).substr(at + 1), ','))
    secret.hosts.emplace_back(host);
}

// A file whose own name has a colon is taken whole. Otherwise the last colon divides.
Upload parse_upload(const std::string& text, const std::string& cwd) {
  std::error_code unreadable;
  const size_t colon = fs::exists(text, unreadable) ? std::string::npos : text.rfind(':');
  const fs::path host = text.substr(0, colon);
  const std::string guest = colon == std::string::npos ? "./" : text.substr(colon + 1);
  if (host.empty() || guest.empty()) {
    refuse("--upload ", quote(text), " lacks a path; write LOCAL[:GUEST]");
  }
  const std::string full = wire::in_guest(guest, {cwd});
  const bool names_folder = full == cwd || std::ranges::count(wire::writable_folders(), full) > 0;
  const bool goes_inside =
      guest.ends_with('/') || (names_folder && !fs::is_directory(host, unreadable));
  if (!goes_inside) return {host, guest};
  return {host, guest / (host.has_filename() ? host : host.parent_path()).filename()};
}

size_t jobs_that_fit(const RunSpec& spec, int64_t most) {
  const auto cores = static_cast<double>(jail::host_capacity().cpus);
  const auto free_kb = numeric_field(read_file_if_any("/proc/meminfo"), "MemAvailable:");
  const auto by_memory = static_cast<int64_t>(free_kb / kKiB) / spec.sandbox.memory_mb;
  const auto by_cpu = static_cast<int64_t>(cores / std::max(1.0, spec.sandbox.cpus));
  return std::clamp<int64_t>(std::min(by_memory, by_cpu), 1, most);
}

}  // namespace

size_t jobs_for(const Arguments& arguments, const Config& config, const RunSpec& spec,
                int64_t most_unasked) {
  // A server has its own queue.
  if (!arguments.jobs)
    return config.client.url.empty() ? jobs_that_fit(spec, most_unasked) : kMostDefaultJobs;
  int64_t jobs = 0;
  read_number("-j", arguments.jobs, jobs);
  if (jobs < 1 || jobs > kMostJobs) {
    refuse("-j is ", jobs, "; it must be from 1 to ", kMostJobs);
  }
  return jobs;
}

// A server applies its own ceilings.
const Ceilings& ceilings_for(const Config& config) {
  return config.client.url.empty() ? config.ceilings : kHighestCeilings;
}

RunSpec shared_spec(const Arguments& arguments, const Ceilings& ceilings) {
  RunSpec spec = default_run(ceilings);
  spec.exec.args = arguments.program_args;
  read_number("--timeout", arguments.timeout, spec.exec.timeout);
  read_number("--memory", arguments.memory, spec.sandbox.memory_mb);
  read_number("--cpus", arguments.cpus, spec.sandbox.cpus);
  read_number("--disk", arguments.disk, spec.sandbox.disk_mb);
  read_number("--max-processes", arguments.max_processes, spec.sandbox.max_processes);
  for (const auto& text : arguments.limits) {
    const auto [name, number] = split_assignment("--limit", text);
    double value = 0;
    read_number("--limit " + printable(name), number, value);
    set_limit(spec, name, value);
  }
  read_environment(arguments, spec);
  for (const auto& text : arguments.uploads)
    spec.files.uploads.push_back(parse_upload(text, wire::in_guest(arguments.cwd.value_or(""))));
  spec.sandbox.packages = arguments.packages;
  for (const auto& path : arguments.requirements) {
    const std::string text = read_text_file(path, kMiB, Fault::InvalidRequest);
    std::ranges::move(packages_in(text, quote(path)), std::back_inserter(spec.sandbox.packages));
  }
  spec.sandbox.validate_packages = !arguments.no_validation;
  if (arguments.network) spec.sandbox.network.allow_network = true;
  if (!arguments.allowed_domains.empty())
    spec.sandbox.network.allowed_domains = arguments.allowed_domains;
  spec.sandbox.network.allow_registries = arguments.registries;
  for (const auto& text : arguments.secrets) add_secret(text, spec.sandbox.network.secrets);
  for (const auto& text : arguments.exposed)
    spec.sandbox.network.ports.push_back(net::PortMapping::parse(text));
  spec.sandbox.image = arguments.image.value_or(spec.sandbox.image);
  if (arguments.backend) spec.sandbox.backend = parse_backend(*arguments.backend);
  for (const auto& list : arguments.require) {
    for (const auto name : split(list, ','))
      spec.sandbox.require.push_back(parse_isolation_layer(name));
  }
  spec.sandbox.root = arguments.root;
  spec.sandbox.user = arguments.user.value_or("");
  spec.sandbox.cwd = arguments.cwd.value_or("");
  spec.sandbox.cold = arguments.cold;
  return spec;
}

RunSpec checked_spec(const Arguments& arguments, const Config& config) {
  RunSpec spec = shared_spec(arguments, ceilings_for(config));
  std::ranges::copy(config.require, std::back_inserter(spec.sandbox.require));
  auto packages =
      std::exchange(spec.sandbox.packages, {});  // Their syntax depends on the language.
  validate(spec, ceilings_for(config));
  resolve_secrets(spec.sandbox.network.secrets, ceilings_for(config));
  gather_uploads(spec);
  spec.sandbox.packages = std::move(packages);
  return spec;
}

RunPlan plan_run(const Arguments& arguments, const Config& config) {
  RunPlan plan;
  RunSpec shared = checked_spec(arguments, config);
  for (const auto& text : arguments.downloads) {
    plan.downloads.push_back(parse_download(text, arguments.sources.size() > 1));
    shared.files.downloads.push_back(plan.downloads.back().pattern);
  }
  if (arguments.displays) check_writable(plan.displays = *arguments.displays, "--displays");
  if (arguments.jobs || arguments.sources.size() > 1)
    plan.jobs = jobs_for(arguments, config, shared, kMostDefaultJobs);
  std::optional<Language> language;
  if (arguments.language) language = parse_language(*arguments.language);

  if (arguments.sources.empty()) {
    refuse("nothing to run; give a file, some code, or - to read code from stdin");
  }
  for (const auto& argument : arguments.sources) {
    if (!argument.is_code && argument.text == "-" && std::exchange(plan.stdin_is_code, true)) {
      refuse("- is given twice, but stdin holds one program; give it once");
    }
    Source source = load_source(argument, language);
    RunSpec& spec = plan.specs.emplace_back(shared);
    spec.exec.id = std::move(source.name);
    spec.exec.code = std::move(source.code);
    spec.sandbox.language = source.language;
    validate(spec, ceilings_for(config));
  }
  return plan;
}

}  // namespace cloche::cli
