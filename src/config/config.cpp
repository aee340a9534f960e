#include "config/config.h"

#include "api/package_spec.h"
#include "api/secrets.h"
#include "api/validation.h"
#include "base/hash.h"
#include "base/text_file.h"
#include "config/setting_reader.h"
#include "image/recipe.h"

namespace cloche {
namespace {

constexpr size_t kShortestSigningKey = 16;

fs::path xdg_folder(const std::string& name, const char* fallback) {
  const fs::path path = variable(name);
  return path.is_absolute() ? path : home_folder() / fallback;
}

net::Secret read_secret(const std::string& name, SettingReader reader) {
  net::Secret secret;
  std::string path;
  reader.read("value", secret.value);
  reader.read_path("value_file", path);
  reader.read("hosts", secret.hosts);
  reader.file().finish();
  if (secret.value.empty() == path.empty()) reader.file().refuse("give value or value_file");
  if (!path.empty()) secret.value = trim(read_text_file(path, kMiB, Fault::InvalidConfig));
  if (secret.value.empty()) reader.refuse("value_file", "is empty; put the secret in it");
  try {
    check_secret_form(name, secret);
  } catch (const Error& error) {
    reader.file().refuse(error.what());
  }
  secret.is_operators = true;
  return secret;
}

void read_ceilings(SettingReader& reader, Ceilings& ceilings, const Ceilings& highest,
                   std::string_view usual_backend) {
  reader.read("max_timeout", ceilings.max_timeout, 1, highest.max_timeout);
  reader.read("max_memory_mb", ceilings.max_memory_mb, kLeastMemoryMb, highest.max_memory_mb);
  int64_t disk_mb = 0;
  reader.read("max_disk_mb", disk_mb, 1, highest.max_disk_mb);
  if (disk_mb > 0) ceilings.max_disk_mb = disk_mb;
  ceilings.is_disk_set = ceilings.is_disk_set || disk_mb > 0;
  reader.read("max_cpus", ceilings.max_cpus, 1, highest.max_cpus);
  reader.read("max_lifetime", ceilings.max_lifetime, 1, highest.max_lifetime);
  reader.read("max_guest_connections", ceilings.max_guest_connections, 1,
              highest.max_guest_connections);
  reader.read("allow_network", ceilings.allow_network);
  reader.read("allow_root", ceilings.allow_root);
  reader.read("allowed_pulls", ceilings.allowed_pulls);
  reader.read("allow_ports", ceilings.allow_ports);
  reader.read("e2b_internet", ceilings.e2b_internet);
  reader.read("e2b_memory_mb", ceilings.e2b_memory_mb, kLeastMemoryMb,
              kHighestCeilings.max_memory_mb);
  reader.read("e2b_disk_mb", ceilings.e2b_disk_mb, 1, kHighestCeilings.max_disk_mb);
  reader.read("allow_unlisted", ceilings.allow_unlisted);
  reader.read("allow_registries", ceilings.allow_registries);
  net::Secrets& secrets = ceilings.secrets ? *ceilings.secrets : ceilings.secrets.emplace();
  for (auto& [name, table] : reader.file().take_tables("secrets"))
    secrets[name] = read_secret(name, reader.for_table(std::move(table)));
  std::vector<std::string> backends;
  if (!reader.read_names("backends", backends, parse_backend)) return;
  if (backends.empty()) reader.refuse("backends", "is empty; name at least one");
  // The first backend in the list serves the requests that name no backend.
  if (const auto usual = std::ranges::find(backends, usual_backend); usual != backends.end())
    std::rotate(backends.begin(), usual, usual + 1);
  ceilings.backends = backends;
}

void read_quota(SettingReader& reader, Quota& quota) {
  reader.read("max_running", quota.max_running, 1, INT32_MAX);
  reader.read("max_waiting", quota.max_waiting, 1, INT32_MAX);
  reader.read("runs_per_minute", quota.runs_per_minute, 1, INT32_MAX);
  reader.read("max_sessions", quota.max_sessions, 1, INT32_MAX);
  reader.read("max_checkpoint_mb", quota.max_checkpoint_mb, 1, INT32_MAX);
  reader.read("max_image_mb", quota.max_image_mb, 1, INT32_MAX);
}

// Names go into logs and metrics. Those with a colon are kept for callers who have no key.
bool is_key_name(std::string_view name) {
  return !name.empty() && name.size() <= 64 && is_made_of(name, "_-.@");
}

Key read_key(const std::string& name, SettingReader reader, const Config& config) {
  if (!is_key_name(name)) reader.file().refuse("name it with up to 64 letters, digits and _-.@");
  Key key{.name = name, .quota = config.service.quota, .ceilings = config.ceilings};
  std::string secret;
  reader.read("secret", secret);
  reader.read("sha256", key.sha256);
  reader.read("certificate", key.certificate);
  int64_t uid = -1;
  reader.read("uid", uid, 0, UINT32_MAX - 1);
  if (uid >= 0) key.uid = uid;
  reader.read("admin", key.is_admin);
  read_quota(reader, key.quota);
  read_ceilings(reader, key.ceilings, config.ceilings, config.backend);
  reader.file().finish();

  key.sha256 = lowercase(key.sha256);
  if (!key.sha256.empty() && (!secret.empty() || !is_digest(key.sha256))) {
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
  reader.read("port_url", service.port_url);
  reader.read("allowed_hosts", service.allowed_hosts);
  reader.read("images", service.images);
  for (auto& image : service.images) {
    if (image::is_recipe_file(image)) image = reader.resolve("images", image);
  }
  reader.read("run_code_image", service.run_code_image);
  if (service.run_code_image != "default" &&
      std::ranges::count(service.images, service.run_code_image, image::short_name) == 0)
    reader.refuse("run_code_image", "is not among `images`; list it there, and give its name here");
  reader.read("run_code_packages", service.run_code_packages);
  for (const auto& text : service.run_code_packages) {
    try {
      PackageSpec::parse(wire::Registry::PyPi, text);
    } catch (const Error& error) {
      reader.refuse("run_code_packages", cat("is wrong: ", error.what()));
    }
  }
  reader.read("pool", service.pool, 0, kLargestPool);
  reader.read("pool_extra", service.pool_extra, 0, kLargestPool);
  reader.read("pool_extra_seconds", service.pool_extra_seconds, 1, 86'400);
  reader.read_names("pool_languages", service.pool_languages, parse_language);
  reader.read("capacity", service.capacity, 1, kLargestCapacity);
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
    service.keys.push_back(read_key(name, reader.for_table(std::move(table)), config));
  }
}

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = variable(name); !value.empty()) return value;
  }
  return "";
}

void read_bucket(SettingReader& reader, store::Bucket& s3) {
  s3.region = first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"});
  s3.endpoint = first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  s3.access_key = variable("AWS_ACCESS_KEY_ID");
  s3.secret_key = variable("AWS_SECRET_ACCESS_KEY");
  s3.session_token = variable("AWS_SESSION_TOKEN");
  reader.read("s3_bucket", s3.name);
  reader.read("s3_region", s3.region);
  reader.read("s3_endpoint", s3.endpoint);
  reader.read("s3_prefix", s3.prefix);
  reader.read("s3_signing_key", s3.signing_key);
  reader.read("s3_upload", s3.upload);
  if (s3.name.empty()) return;
  if (s3.region.empty()) s3.region = "us-east-1";
  if (!is_made_of(s3.name, "-._")) reader.refuse("s3_bucket", "must be a bucket's name, not a URL");
  if (!is_made_of(s3.region, "-")) reader.refuse("s3_region", "must be a name such as eu-west-1");
  if (s3.prefix.empty() || !is_made_of(s3.prefix, "-._/") || s3.prefix.ends_with('/'))
    reader.refuse("s3_prefix", "must be a folder such as caches/cloche");
  if (!s3.endpoint.empty() && !s3.endpoint.starts_with("http://") &&
      !s3.endpoint.starts_with("https://"))
    reader.refuse("s3_endpoint", "must start with https:// or http://");
  if (s3.signing_key.size() < kShortestSigningKey) {
    fail(Fault::InvalidConfig, "s3_bucket needs an s3_signing_key (CLOCHE_S3_SIGNING_KEY) of ",
         kShortestSigningKey, " characters or more; give every host the same random one");
  }
}

void read_images(SettingReader& reader, store::Settings& images) {
  reader.read_path("cache_dir", images.cache_dir);
  if (images.cache_dir.empty())
    images.cache_dir = xdg_folder("XDG_CACHE_HOME", ".cache") / "cloche";
  reader.read_path("data_dir", images.data_dir);
  if (images.data_dir.empty())
    images.data_dir = xdg_folder("XDG_DATA_HOME", ".local/share") / "cloche";
  if (fs::path(images.data_dir + '/').lexically_normal() ==
      fs::path(images.cache_dir + '/').lexically_normal())
    reader.refuse("data_dir", "is the cache's folder, which is pruned; choose another");
  reader.read("cache_max_mb", images.cache_max_mb, 0, INT32_MAX);
  reader.read("offline", images.offline);
  reader.read("asset_url", images.asset_url);
  reader.read("asset_sha256", images.asset_sha256);
  images.asset_sha256 = lowercase(images.asset_sha256);
  if (!images.asset_sha256.empty() && !is_digest(images.asset_sha256))
    reader.refuse("asset_sha256", "must be 64 hexadecimal digits");
  read_bucket(reader, images.s3);
}

net::Range parse_range(const std::string& text) {
  if (const auto range = net::Range::parse(text)) return *range;
  fail(Fault::InvalidConfig, "invalid range ", quote(text), "; write it like 10.1.0.0/16");
}

void read_network(SettingReader& reader, net::Settings& network) {
  reader.read_names("allowed_ranges", network.allowed_ranges, parse_range);
  network.proxy = first_variable({"https_proxy", "HTTPS_PROXY"});
  network.no_proxy = first_variable({"no_proxy", "NO_PROXY"});
  reader.read("proxy", network.proxy);
  if (network.proxy == "none") network.proxy.clear();
  reader.read_path("extra_ca", network.extra_ca);
  reader.read("registry_urls", network.registry_urls);
  for (const std::string& url : network.registry_urls) {
    if (!url.starts_with("http://") && !url.starts_with("https://"))
      reader.refuse("registry_urls", "must have URLs that start with https:// or http://");
  }
}

void read_packages(SettingReader& reader, Config::Packages& packages) {
  reader.read("allow_popular", packages.allow_popular);
  reader.read("allowed_pypi", packages.allowed_pypi);
  reader.read("allowed_npm", packages.allowed_npm);
  reader.read("resolve_seconds", packages.resolve_seconds, 1, INT32_MAX);
  reader.read("max_layer_mb", packages.max_layer_mb, 1, INT32_MAX);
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
  const fs::path file = find_file();
  std::error_code unreadable;
  const bool has_file = !variable("CLOCHE_CONFIG").empty() || fs::exists(file, unreadable);
  SettingReader reader(has_file ? TomlFile::load(file, Fault::InvalidConfig)
                                : TomlFile("", "", Fault::InvalidConfig),
                       file.parent_path(), true);

  read_images(reader, config.images);
  read_network(reader, config.network);
  read_packages(reader, config.packages);
  reader.read_names("require", config.require, parse_isolation_layer);
  reader.read("backend", config.backend);
  try {
    config.backend = parse_backend(config.backend);
  } catch (const Error& error) {
    reader.refuse("backend", cat("is an ", error.what()));
  }
  read_ceilings(reader, config.ceilings, kHighestCeilings, config.backend);
  reader.read("qemu", config.qemu);
  reader.read("firecracker", config.firecracker);
  reader.read("runsc", config.runsc);
  reader.read("kvm_trial_seconds", config.kvm_trial_seconds, 1, 3600);
  reader.read("allow_unlimited", config.allow_unlimited);
  reader.read("kvm", config.kvm);
  reader.read("import_ahead", config.import_ahead);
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
