// The operator's settings: CLOCHE_* variables, then cloche.toml. docs/settings.md and its links
// list them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/ceilings.h"
#include "api/names.h"
#include "base/fd.h"
#include "jail/isolation.h"
#include "net/access.h"
#include "store/settings.h"
#include "wire/messages.h"

namespace cloche {

inline constexpr int64_t kLargestPool = 1000, kLargestCapacity = 4096;

// One caller's share of a server. A count of zero is not set: `max_running` is then four for each
// CPU, and the other counts have no limit.
struct Quota {
  int64_t max_running = 0;
  int64_t max_waiting = 0;
  int64_t runs_per_minute = 0;
  int64_t max_sessions = 0;
  int64_t max_checkpoint_mb = 16 * 1024L;
  int64_t max_image_mb = 16 * 1024L;  // Of the images that it has committed or pulled.
};

// A [keys.NAME] table: who may call the server, identified by a secret, a certificate or a uid.
struct Key {
  std::string name;
  std::string sha256;       // Of the secret.
  std::string certificate;  // The common name.
  std::optional<int64_t> uid;
  bool is_admin = false;
  Quota quota;
  Ceilings ceilings;
};

struct Config {
  store::Settings images;
  net::Settings network;
  struct Packages {
    bool allow_popular = true;
    std::vector<std::string> allowed_pypi, allowed_npm;
    int64_t resolve_seconds = 86'400;
    int64_t max_layer_mb = 4096;
  } packages;

  Ceilings ceilings;
  std::vector<IsolationLayer> require;

  std::string backend{kAutoBackend};  // For a request that names none.
  std::string qemu, firecracker, runsc;
  bool kvm = true;
  int64_t kvm_trial_seconds = 30;
  bool import_ahead = true;
  // Whoever shares this uid can read a sandbox's memory, and many services run as `nobody`. Debian,
  // Red Hat and systemd all leave this one unused.
  std::string vmm_user = "60900";
  bool allow_unjailed = false;
  bool allow_unlimited = false;

  std::string api_key;  // A server accepts it, and a client sends it.

  struct Client {
    std::string url, ca, cert, cert_key;
  } client;

  struct Service {
    bool is_private = false;  // True for the server that the SDK starts for itself.
    std::string listen = "127.0.0.1:8092";
    std::string tls_cert, tls_key, tls_client_ca;
    std::string api_key_file;
    std::string usual_key_file;  // The default, used if nobody could get in otherwise.
    std::vector<Key> keys;
    Quota quota;  // For callers whose key does not set its own.
    bool no_auth = false;
    std::vector<std::string> allowed_hosts;
    std::string port_url;  // Such as https://*.preview.example.com. Empty for *.localhost.
    std::vector<std::string> images;
    std::string run_code_image = "default";
    std::vector<std::string> run_code_packages;  // For Python.

    int64_t pool = -1;  // Less than zero leaves it to the number of CPUs.
    int64_t pool_extra = 8;
    int64_t pool_extra_seconds = 120;
    std::vector<wire::Language> pool_languages = {wire::Language::Python};
    int64_t capacity = 0;  // Zero leaves these two to the host's size.
    int64_t capacity_memory_mb = 0;
    int64_t max_queue = 1000;
    int64_t max_queue_seconds = 600;
    int64_t max_connections = 4096;
    int64_t max_request_mb = 64;
    int64_t max_response_mb = 64;
    int64_t client_timeout = 10;
    int64_t drain_seconds = 60;

    std::string audit_log = "-";
    std::vector<std::string> audit_content;
  } service;
};

Config load_config();

// Throws InvalidConfig unless `secret` can travel in a header.
void check_secret(std::string_view secret, std::string_view label);

}  // namespace cloche
