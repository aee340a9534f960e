// `cloche doctor`
#include "api/json/results.h"
#include "cli/commands.h"
#include "sandbox/engine.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;

// `missing` weakens or slows the sandbox; `failed` means that no code can run.
enum class State : uint8_t { Ok, Missing, Failed };
constexpr auto kStateNames = std::to_array<std::string_view>({"ok", "missing", "failed"});

struct Check {
  std::string name;
  State state;
  std::string detail;
  std::string remedy;
};

Check check_from(std::string name, State state, const std::string& message) {
  const size_t end = std::min(message.rfind("; "), message.size());
  return {std::move(name), state, message.substr(0, end),
          message.substr(std::min(end + 2, message.size()))};
}

struct Report {
  std::vector<Check> checks;
  std::vector<Check> backends;  // Only the default backend decides whether code can run.
  std::optional<Isolation> isolation;

  void add_failure(std::string name, const Error& error) {
    checks.push_back(check_from(std::move(name), State::Failed, error.what()));
  }
  [[nodiscard]] bool is_ready() const {
    return std::ranges::count(checks, State::Failed, &Check::state) == 0;
  }
};

std::string purpose_of(IsolationLayer layer, const Isolation& isolation) {
  const std::string_view jailed =
      isolation.backend == "gvisor" || isolation.backend == "container" ? "the sandbox" : "the VMM";
  switch (layer) {
    case IsolationLayer::Kvm: return "the CPU isolates the VM";
    case IsolationLayer::Gvisor: return "gVisor answers the code's system calls";
    case IsolationLayer::Namespaces: return cat(jailed, " sees no network, and no other process");
    case IsolationLayer::Seccomp: return cat(jailed, " is held to a list of system calls");
    case IsolationLayer::Cgroup: return cat("the host caps ", jailed, "'s memory, CPU and threads");
    case IsolationLayer::Unprivileged: return cat(jailed, " does not run as root");
    case IsolationLayer::Lsm: return "Landlock holds the VMM to its own files";
    default: return "each run has its own kernel";
  }
}

Task<> examine_image(Engine& engine, const Config& config, Report& report) {
  if (const auto image = engine.library().find("default")) {
    report.checks.push_back({"image", State::Ok, "the default image is built"});
    for (const std::string_view name : kBackendNames) {
      const SandboxSpec spec{.backend = std::string(name)};
      auto* backend = engine.backends() != nullptr ? engine.backends()->find(spec) : nullptr;
      if (backend != nullptr) co_await backend->probe(*image);
    }
    co_return;
  }
  if (config.images.offline) {
    fail(Fault::AssetNotFound,
         "it is not built, and `offline` is set; run `cloche prefetch` without it");
  }
  const bool is_built_here = config.images.asset_url.empty();
  if (is_built_here) co_await image::Builder::check_host();
  for (const char* program : {"curl", "zstd"}) {
    if (!is_built_here || !config.images.s3.name.empty()) require_program(program, program);
  }
  report.checks.push_back({"image", State::Missing,
                           cat("the first run will ", is_built_here ? "build" : "download",
                               " it, and try the backends for real"),
                           "run `cloche prefetch` to do that now"});
}

void examine_isolation(const Isolation& isolation, Report& report) {
  for (const IsolationLayer layer : isolation.layers) {
    report.checks.push_back({std::string(name_of(layer)), State::Ok, purpose_of(layer, isolation)});
  }
  for (const auto& [layer, cause, remedy] : isolation.missing) {
    report.checks.push_back({std::string(name_of(layer)), State::Missing, cause, remedy});
  }
}

void examine_backends(const Engine& engine, Report& report) {
  for (const std::string_view name : kBackendNames) {
    const SandboxSpec spec{.backend = std::string(name)};
    try {
      report.backends.push_back({spec.backend, State::Ok, engine.backend_for(spec).description()});
    } catch (const Error& error) {
      report.backends.push_back(check_from(spec.backend, State::Missing, error.what()));
    }
  }
  const SandboxSpec usual;
  const auto* backend = engine.backends()->find(usual);
  if (backend != nullptr) report.isolation = backend->isolation();
  try {
    const std::string description = engine.backend_for(usual).description();
    report.checks.push_back({"backend", State::Ok, description});
    const BackendSelector& backends = *engine.backends();
    const State state = backends.falls_back_to_emulation() ? State::Missing : State::Ok;
    const std::string reason =
        cat(backend->isolation().backend, ", because ", backends.reason_for_default());
    report.checks.push_back(check_from("default", state, reason));
  } catch (const Error& error) {
    report.add_failure("backend", error);
  }
  examine_isolation(report.isolation.value_or(engine.jail()->isolation()), report);
}

Task<> examine(const Context& context, Report& report) {
  const Config& config = context.config;
  std::optional<Engine> engine;
  try {
    engine.emplace(config, context.assets, context.console.progress());
    report.checks.push_back({"cache", State::Ok, printable(config.images.cache_dir)});
  } catch (const Error& error) {
    co_return report.add_failure("cache", error);
  }
  try {
    co_await engine->open();
  } catch (const Error& error) {
    report.add_failure("jail", error);
  }
  try {
    if (engine->jail() != nullptr) co_await engine->jail()->probe_namespaces();
  } catch (const Error& error) {
    co_return report.add_failure("jail", error);
  }
  try {
    co_await examine_image(*engine, config, report);
  } catch (const Error& error) {
    report.add_failure("image", error);
  }
  if (engine->backends() != nullptr) examine_backends(*engine, report);
}

json::array json_of(const std::vector<Check>& all) {
  json::array checks;
  for (const auto& [name, state, detail, remedy] : all) {
    checks.emplace_back(
        json::object{{"name", name},
                     {"status", kStateNames.at(static_cast<size_t>(state))},
                     {"detail", detail},
                     {"remedy", remedy.empty() ? json::value() : json::value(remedy)}});
  }
  return checks;
}

void print_json(const Report& report) {
  Console::print_json(json::object{
      {"ready", report.is_ready()},
      {"version", CLOCHE_VERSION},
      {"isolation", report.isolation ? json::value(to_json(*report.isolation)) : json::value()},
      {"checks", json_of(report.checks)},
      {"backends", json_of(report.backends)}});
}

void print_table(const std::vector<Check>& all) {
  for (const auto& [name, state, detail, remedy] : all) {
    std::string head(kStateNames.at(static_cast<size_t>(state)));
    head.resize(9, ' ');
    (head += name).resize(23, ' ');
    Console::print(head + detail);
    if (!remedy.empty()) Console::print(cat(std::string(head.size(), ' '), "-> ", remedy));
  }
}

void print_text(const Report& report) {
  print_table(report.checks);
  if (!report.backends.empty()) Console::print("\nBackends, for --backend:");
  print_table(report.backends);
  if (!report.is_ready()) {
    Console::print("\nCode cannot run here until what failed is repaired.");
  } else if (report.isolation && !report.isolation->find_missing(IsolationLayer::Kvm)) {
    Console::print("\nCode can run here.");
  } else {
    Console::print(
        "\nCode can run here, emulated. That is slower, and the jail, not the emulator, "
        "is the security boundary.");
  }
}

Task<int> diagnose(const Context& context) {
  Report report;
  co_await examine(context, report);
  (context.console.json ? print_json : print_text)(report);
  co_return report.is_ready() ? 0 : 1;
}

}  // namespace

int doctor(const Context& context) {
  Latch stop;
  return run_interruptibly(diagnose(context), stop);
}

}  // namespace cloche::cli
