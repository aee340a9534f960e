#include "engine/request.h"

#include <cmath>

#include "base/error.h"
#include "net/policy.h"
#include "wire/pattern.h"

namespace cloche {
namespace {

// The first name of each language is its proper one.
constexpr auto kLanguageNames = std::to_array<std::pair<std::string_view, Language>>({
    {"python", Language::Python},
    {"py", Language::Python},
    {"python3", Language::Python},
    {"javascript", Language::JavaScript},
    {"js", Language::JavaScript},
    {"node", Language::JavaScript},
    {"typescript", Language::TypeScript},
    {"ts", Language::TypeScript},
    {"shell", Language::Shell},
    {"bash", Language::Shell},
    {"sh", Language::Shell},
    {"raw", Language::Shell},
});

struct NamedLimit {
  std::string_view name;
  std::optional<double> Request::Limits::* member;
  double least, most;
  bool whole = true;
};

constexpr auto kNamedLimits = std::to_array<NamedLimit>({
    {"open_files", &Request::Limits::open_files, 1, 1'048'576},
    {"file_mb", &Request::Limits::file_mb, 1, 4'194'304},
    {"cpu_seconds", &Request::Limits::cpu_seconds, 0.001, 460'800, false},
    {"disk_read_mb_s", &Request::Limits::disk_read_mb_s, 1, 65'536},
    {"disk_write_mb_s", &Request::Limits::disk_write_mb_s, 1, 65'536},
    {"max_stdout", &Request::Limits::max_stdout, 0, 256 * kMiB},
    {"max_stderr", &Request::Limits::max_stderr, 0, 256 * kMiB},
    {"connections", &Request::Limits::connections, 1, 4096},
    {"stack_mb", &Request::Limits::stack_mb, 1, 524'288},
});

constexpr size_t kLongestId = 4 * kKiB;
constexpr size_t kMostVariables = 100;
constexpr size_t kMostTransfers = 100;
constexpr size_t kMostPackages = 50;
constexpr size_t kMostDomains = 1000;
constexpr int64_t kUsualConnections = 256;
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

void check_code(const Request& request) {
  const std::string label = request.id.empty() ? "the code" : quote(request.id);
  if (request.code.size() > kLargestCode) {
    refuse(label, " is ", request.code.size(), " bytes, and the limit is ", kLargestCode,
           "; upload data as a file instead");
  }
  if (!is_utf8(request.code) &&
      (request.language != Language::Python || !declares_encoding(request.code))) {
    refuse(label, " is not valid UTF-8; save it as UTF-8");
  }
}

void check_strings(const Request& request) {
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
  if (request.env_vars.size() > kMostVariables) {
    refuse("env_vars has ", request.env_vars.size(), " variables, and the limit is ",
           kMostVariables, "; pass the rest in a file");
  }
  for (const auto& [name, value] : request.env_vars) {
    if (!is_variable_name(name)) {
      refuse(quote(name),
             " is not a variable name; use letters, digits and _, with no digit first");
    }
    check_one(cat("the variable ", quote(name)), cat(name, '=', value));
  }
  for (const auto& arg : request.args) check_one(cat("the argument ", quote(arg)), arg);
}

bool is_path(std::string_view text) {
  return !text.empty() && text.size() < 4000 && text.find('\0') == std::string_view::npos;
}

void check_writable(const std::string& path, bool may_be_folder) {
  const std::string full = is_path(path) ? wire::in_guest(path) : "";
  for (const std::string_view folder : {wire::kHome, {"/tmp"}, {"/var/tmp"}, {"/dev/shm"}}) {
    if (full.starts_with(cat(folder, '/')) || (full == folder && may_be_folder)) return;
  }
  refuse("cannot upload to ", quote(path), "; give a path in the guest's home or /tmp");
}

void check_transfers(const Request& request) {
  for (const auto& upload : request.files) check_writable(upload.guest, true);
  for (const auto& [entry, content] : request.inline_files) {
    check_writable(entry.name, entry.kind == wire::EntryKind::Directory);
    if (entry.kind == wire::EntryKind::Link && !is_path(entry.link_target)) {
      refuse("the link ", quote(entry.name), " has no valid target; give it a path");
    }
  }
  check_downloads(request.download);
}

void check_packages(const Request& request, const Ceilings& ceilings) {
  if (request.packages.size() > kMostPackages) {
    refuse("there are ", request.packages.size(), " packages, and the limit is ", kMostPackages,
           "; leave out their dependencies, or put them in an image's recipe");
  }
  if (!request.validate_packages && !ceilings.allow_unlisted) {
    refuse("validate_packages is false (--no-validation), which is forbidden here; name only ",
           "listed packages, or have allow_unlisted set");
  }
  const auto specs = request.specs();
  const auto twice = std::ranges::adjacent_find(specs, {}, &image::Spec::name);
  if (twice != specs.end() && request.registry() == wire::Registry::Npm)
    refuse("packages has both ", quote(twice[0].text), " and ", quote(twice[1].text), "; keep one");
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
    std::ranges::for_each(*domains, net::Domain::parse);
  }
  net::check_ports(network.ports);
  if (network.goes_out() && !ceilings.allow_network)
    refuse("the network is forbidden here; run without it, or have the setting allow_network set");
  if (!network.ports.empty() && ceilings.allow_ports == false) {
    refuse("expose_ports is forbidden here, as such ports carry no authentication; have the ",
           "setting allow_ports set");
  }
}

}  // namespace

size_t Request::max_connections() const {
  return static_cast<size_t>(limits.connections.value_or(kUsualConnections));
}

wire::Registry Request::registry() const {
  const bool is_node = language == Language::JavaScript || language == Language::TypeScript;
  return is_node ? wire::Registry::Npm : wire::Registry::PyPi;
}

std::vector<image::Spec> Request::specs() const {
  std::vector<image::Spec> all;
  all.reserve(packages.size());
  for (const auto& text : packages) all.push_back(image::Spec::parse(registry(), text));
  std::ranges::sort(all, {}, [](const auto& spec) { return std::tie(spec.name, spec.text); });
  all.erase(std::ranges::unique(all, {}, &image::Spec::text).begin(), all.end());
  return all;
}

size_t Request::max_stdout() const { return static_cast<size_t>(limits.max_stdout.value_or(kMiB)); }

size_t Request::max_stderr() const {
  return static_cast<size_t>(limits.max_stderr.value_or(100 * kKiB));
}

Request default_request(const Ceilings& ceilings) {
  Request request;
  if (ceilings.backends) request.backend = ceilings.backends->front();
  request.timeout = std::min(request.timeout, static_cast<double>(ceilings.max_timeout));
  request.memory_mb = std::min(request.memory_mb, ceilings.max_memory_mb);
  request.disk_mb = std::min(request.disk_mb, ceilings.max_disk_mb);
  if (ceilings.max_guest_connections < kUsualConnections)
    request.limits.connections = ceilings.max_guest_connections;
  return request;
}

std::optional<Language> find_language(std::string_view name) {
  for (const auto& [spelling, language] : kLanguageNames) {
    if (spelling == lowercase(name)) return language;
  }
  return std::nullopt;
}

Language parse_language(std::string_view name) {
  if (const auto language = find_language(name)) return *language;
  refuse("unknown language ", quote(name), "; choose python, javascript, typescript or shell");
}

std::string_view name_of(Language language) {
  return std::ranges::find(kLanguageNames, language, [](auto& pair) { return pair.second; })->first;
}

std::string parse_backend(std::string_view name) {
  std::string known = lowercase(trim(name));
  if (known == kAutoBackend || std::ranges::count(kBackendNames, known) > 0) return known;
  refuse("unknown backend ", quote(name), "; choose ", kAutoBackend, ", ",
         join(kBackendNames, ", "));
}

Layer parse_layer(std::string_view name) {
  const auto* found = std::ranges::find(kLayerNames, lowercase(trim(name)));
  if (found == kLayerNames.end()) {
    refuse("unknown isolation layer ", quote(name), "; the layers are ", join(kLayerNames, ", "));
  }
  return static_cast<Layer>(found - kLayerNames.begin());
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && isdigit(static_cast<uint8_t>(name[0])) == 0 && is_made_of(name, "_");
}

void set_limit(Request& request, std::string_view name, double value) {
  std::vector<std::string_view> names;
  for (const NamedLimit& limit : kNamedLimits) {
    names.push_back(limit.name);
    if (limit.name != name) continue;
    request.limits.*limit.member = value;
    return;
  }
  refuse("unknown limit ", quote(name), "; the limits are ", join(names, ", "));
}

std::vector<std::pair<std::string_view, double>> limits_in(const Request& request) {
  std::vector<std::pair<std::string_view, double>> given;
  for (const NamedLimit& limit : kNamedLimits) {
    if (const auto value = request.limits.*limit.member) given.emplace_back(limit.name, *value);
  }
  return given;
}

void check_guest_path(std::string_view field, const std::string& path) {
  if (!is_path(path))
    refuse(field, " is ", quote(path), "; give a path in the guest, of under 4000 bytes");
}

void check_downloads(const std::vector<std::string>& patterns) {
  if (patterns.size() > kMostTransfers) {
    refuse("download has ", patterns.size(), " paths, and the limit is ", kMostTransfers,
           "; name a folder, or use a wildcard");
  }
  for (const auto& pattern : patterns) {
    const std::string full = is_path(pattern) ? wire::in_guest(pattern) + '/' : "//";
    if (full == "//" || full.starts_with("/proc/") || full.starts_with("/sys/")) {
      refuse("cannot download ", quote(pattern), "; name an ordinary file or folder in the guest");
    }
  }
}

void validate(const Request& request, const Ceilings& ceilings) {
  check_range("timeout", request.timeout, 0.001, static_cast<double>(ceilings.max_timeout),
              ceilings.max_timeout < kHighestCeilings.max_timeout ? "max_timeout" : "");
  check_range<int64_t>("memory_mb", request.memory_mb, 64, ceilings.max_memory_mb, "max_memory_mb");
  check_range("cpus", request.cpus, 0.01, static_cast<double>(ceilings.max_cpus), "max_cpus");
  check_range<int64_t>("disk_mb", request.disk_mb, 1, ceilings.max_disk_mb, "max_disk_mb");
  check_range<int64_t>("max_processes", request.max_processes, 1, 32'000);
  for (const auto& [name, member, least, most, whole] : kNamedLimits) {
    const auto value = request.limits.*member;
    if (!value) continue;
    check_range(name, *value, least, most);
    if (whole && !is_whole(*value)) refuse(name, " is ", *value, "; it must be a whole number");
  }
  check_range<int64_t>("connections", static_cast<int64_t>(request.max_connections()), 1,
                       ceilings.max_guest_connections, "max_guest_connections");
  if (const auto& allowed = ceilings.backends;
      allowed && !request.backend.empty() && std::ranges::count(*allowed, request.backend) == 0) {
    refuse("the backend ", quote(request.backend), " is forbidden here; choose ",
           join(*allowed, " or "), ", or have it added to the setting backends");
  }
  if (request.id.size() > kLongestId) {
    refuse("id is ", request.id.size(), " bytes, and the limit is ", kLongestId, "; shorten it");
  }
  check_code(request);
  check_strings(request);
  check_transfers(request);
  check_packages(request, ceilings);
  check_network(request.network, ceilings);
}

}  // namespace cloche
