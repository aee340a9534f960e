#include "engine/config.h"

#include "base/hash.h"
#include "engine/request.h"
#include "engine/setting_reader.h"

namespace cloche {
namespace {

fs::path xdg_folder(const std::string& name, const char* fallback) {
  const fs::path path = variable(name);
  return path.is_absolute() ? path : home_folder() / fallback;
}

void read_ceilings(SettingReader& reader, Ceilings& ceilings, const Ceilings& highest) {
  reader.read("max_timeout", ceilings.max_timeout, 1, highest.max_timeout);
  reader.read("max_memory_mb", ceilings.max_memory_mb, 64, highest.max_memory_mb);
  reader.read("max_disk_mb", ceilings.max_disk_mb, 1, highest.max_disk_mb);
  reader.read("max_cpus", ceilings.max_cpus, 1, highest.max_cpus);
  reader.read("max_lifetime", ceilings.max_lifetime, 1, highest.max_lifetime);
}

void read_quota(SettingReader& reader, Quota& quota) {
  reader.read("max_running", quota.max_running, 1, INT32_MAX);
  reader.read("max_waiting", quota.max_waiting, 1, INT32_MAX);
  reader.read("runs_per_minute", quota.runs_per_minute, 1, INT32_MAX);
  reader.read("max_sessions", quota.max_sessions, 1, INT32_MAX);
}

// Names go into logs and metrics. Those with a colon are kept for callers who have no key.
bool is_key_name(std::string_view name) {
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, [](uint8_t c) {
    return isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == '@';
  });
}

Key read_key(const std::string& name, TomlFile table, const Config& config) {
  SettingReader reader(std::move(table), {}, false);
  if (!is_key_name(name)) reader.file().refuse("name it with up to 64 letters, digits and _-.@");
  Key key{.name = name, .quota = config.service.quota, .ceilings = config.ceilings};
  std::string secret;
  reader.read("secret", secret);
  reader.read("sha256", key.sha256);
  reader.read("certificate", key.certificate);
  int64_t uid = -1;
  reader.read("uid", uid, 0, UINT32_MAX - 1);
  if (uid >= 0) key.uid = uid;
  read_quota(reader, key.quota);
  read_ceilings(reader, key.ceilings, config.ceilings);
  reader.file().finish();

  key.sha256 = lowercase(key.sha256);
  if (!key.sha256.empty() &&
      (!secret.empty() || key.sha256.size() != 64 ||
       key.sha256.find_first_not_of("0123456789abcdef") != std::string::npos)) {
    reader.refuse("sha256",
                  "must be the secret's hash, in 64 hexadecimal digits, and in its place");
  }
  if (!secret.empty()) {
    check_secret(secret, cat("the secret of the key ", quote(name)));
    key.sha256 = digest_of(secret);
  }
  if (key.sha256.empty() && key.certificate.empty() && !key.uid && name != "default") {
    reader.file().refuse("nobody could use this key; give it a secret, sha256, certificate or uid");
  }
  return key;
}

std::string parse_audit_part(const std::string& name) {
  if (name == "code" || name == "output" || name == "env_vars") return name;
  fail(Fault::InvalidConfig, "unknown part ", quote(name), "; choose code, output or env_vars");
}

void read_service(SettingReader& reader, Config& config) {
  Config::Service& service = config.service;
  reader.read("listen", service.listen);
  reader.read_path("tls_cert", service.tls_cert);
  reader.read_path("tls_key", service.tls_key);
  reader.read_path("tls_client_ca", service.tls_client_ca);
  reader.read_path("api_key_file", service.api_key_file);
  service.usual_key_file = xdg_folder("XDG_STATE_HOME", ".local/state") / "cloche/api-key";
  reader.read("no_auth", service.no_auth);
  reader.read("allowed_hosts", service.allowed_hosts);
  reader.read_paths("images", service.images);
  reader.read("pool", service.pool, 0, 1000);
  reader.read_names("pool_languages", service.pool_languages, parse_language);
  reader.read("capacity", service.capacity, 1, 4096);
  reader.read("capacity_memory_mb", service.capacity_memory_mb, 256, INT32_MAX);
  reader.read("max_queue", service.max_queue, 0, 100'000);
  reader.read("max_queue_seconds", service.max_queue_seconds, 1, 86'400);
  reader.read("max_connections", service.max_connections, 1, 200'000);
  reader.read("max_request_mb", service.max_request_mb, 1, 1024);
  reader.read("max_response_mb", service.max_response_mb, 2, 1024);
  reader.read("client_timeout", service.client_timeout, 1, 3600);
  reader.read("drain_seconds", service.drain_seconds, 0, 86'400);
  reader.read_path("audit_log", service.audit_log);
  reader.read_names("audit_content", service.audit_content, parse_audit_part);
  read_quota(reader, service.quota);
  for (auto& [name, table] : reader.file().take_tables("keys")) {
    service.keys.push_back(read_key(name, std::move(table), config));
  }
}

fs::path find_file() {
  if (const auto chosen = variable("CLOCHE_CONFIG"); !chosen.empty()) return chosen;
  const fs::path folder = xdg_folder("XDG_CONFIG_HOME", ".config");
  std::error_code unreadable;
  const bool is_loose = !fs::exists(folder / "cloche/cloche.toml", unreadable) &&
                        fs::exists(folder / "cloche.toml", unreadable);
  return folder / (is_loose ? "cloche.toml" : "cloche/cloche.toml");
}

}  // namespace

void check_secret(std::string_view secret, std::string_view label) {
  if (secret.size() <= 1024 &&
      std::ranges::all_of(secret, [](char c) { return c > ' ' && c < 0x7f; }))
    return;
  fail(Fault::InvalidConfig, label,
       " cannot be sent in a header; use up to 1024 ASCII characters, ", "with no spaces");
}

Config load_config() {
  Config config;
  config.file = find_file();
  std::error_code unreadable;
  const bool has_file = !variable("CLOCHE_CONFIG").empty() || fs::exists(config.file, unreadable);
  SettingReader reader(has_file ? TomlFile::load(config.file, Fault::InvalidConfig)
                                : TomlFile("", "", Fault::InvalidConfig),
                       config.file.parent_path(), true);

  reader.read_path("cache_dir", config.cache_dir);
  if (config.cache_dir.empty())
    config.cache_dir = xdg_folder("XDG_CACHE_HOME", ".cache") / "cloche";
  reader.read("cache_max_mb", config.cache_max_mb, 0, INT32_MAX);
  reader.read("offline", config.offline);
  read_ceilings(reader, config.ceilings, kHighestCeilings);
  reader.read_names("require", config.require, parse_layer);
  reader.read("qemu", config.qemu);
  reader.read("kvm", config.kvm);
  reader.read("vmm_user", config.vmm_user);
  reader.read("allow_unjailed", config.allow_unjailed);

  reader.read("api_key", config.api_key);
  config.api_key = std::string(trim(config.api_key));
  check_secret(config.api_key, "api_key (CLOCHE_API_KEY)");
  reader.read("url", config.client.url);
  reader.read_path("ca", config.client.ca);
  reader.read_path("cert", config.client.cert);
  reader.read_path("cert_key", config.client.cert_key);

  read_service(reader, config);
  reader.file().finish();
  return config;
}

}  // namespace cloche
