#include "api/specs.h"

namespace cloche {
namespace {

constexpr int64_t kUsualConnections = 256;

}  // namespace

size_t SandboxSpec::max_connections() const {
  return static_cast<size_t>(limits.connections.value_or(kUsualConnections));
}

wire::Registry SandboxSpec::registry() const {
  const bool is_node = language == Language::JavaScript || language == Language::TypeScript;
  return is_node ? wire::Registry::Npm : wire::Registry::PyPi;
}

std::vector<PackageSpec> SandboxSpec::parsed_packages() const {
  std::vector<PackageSpec> all;
  all.reserve(packages.size());
  for (const auto& text : packages) all.push_back(PackageSpec::parse(registry(), text));
  std::ranges::sort(all, {}, [](const auto& spec) { return std::tie(spec.name, spec.text); });
  all.erase(std::ranges::unique(all, {}, &PackageSpec::text).begin(), all.end());
  return all;
}

size_t ExecSpec::max_stdout() const {
  return static_cast<size_t>(limits.max_stdout.value_or(kMiB));
}

size_t ExecSpec::max_stderr() const {
  return static_cast<size_t>(limits.max_stderr.value_or(100 * kKiB));
}

RunSpec default_run(const Ceilings& ceilings) {
  RunSpec run;
  SandboxSpec& sandbox = run.sandbox;
  if (ceilings.backends) sandbox.backend = ceilings.backends->front();
  run.exec.timeout = std::min(run.exec.timeout, static_cast<double>(ceilings.max_timeout));
  sandbox.memory_mb = std::min(sandbox.memory_mb, ceilings.max_memory_mb);
  sandbox.disk_mb = std::min(sandbox.disk_mb, ceilings.max_disk_mb);
  if (ceilings.max_guest_connections < kUsualConnections)
    sandbox.limits.connections = ceilings.max_guest_connections;
  return run;
}

void set_limit(RunSpec& run, std::string_view name, double value) {
  std::vector<std::string_view> names;
  for (const NamedLimit& limit : kNamedLimits) {
    if (names.emplace_back(limit.name) != name) continue;
    (limit.of_exec != nullptr ? run.exec.limits.*limit.of_exec
                              : run.sandbox.limits.*limit.of_sandbox) = value;
    return;
  }
  refuse("unknown limit ", quote(name), "; the limits are ", join(names, ", "));
}

std::vector<std::pair<std::string_view, double>> limits_in(const RunSpec& run) {
  std::vector<std::pair<std::string_view, double>> given;
  for (const NamedLimit& limit : kNamedLimits) {
    const auto value = limit.of_exec != nullptr ? run.exec.limits.*limit.of_exec
                                                : run.sandbox.limits.*limit.of_sandbox;
    if (value) given.emplace_back(limit.name, *value);
  }
  return given;
}

}  // namespace cloche
