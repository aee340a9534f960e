#include "server/core/access.h"

#include <unistd.h>

#include <set>

#include "base/authority.h"
#include "base/base64.h"
#include "base/hash.h"
#include "base/random.h"
#include "base/text_file.h"

namespace cloche::server {
namespace {

constexpr size_t kShortestSoundSecret = 16;

// The file is linked into place only once it is complete. If two servers race, one wins.
void make_key_file(const fs::path& path) {
  std::error_code reported_by_open;
  fs::create_directories(path.parent_path(), reported_by_open);
  const std::string draft = cat(path, '.', getpid());
  try {
    const Fd file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
    write_all(file.get(), cat("cloche_", digest_of(random_bytes(32)).substr(0, 48), '\n'),
              "an API key");
    check(fsync(file.get()), "save an API key");
    if (link(draft.c_str(), path.c_str()) < 0 && errno != EEXIST)
      fail_system(errno, "save an API key");
    unlink(draft.c_str());
  } catch (const Error& error) {
    unlink(draft.c_str());
    fail(Fault::InvalidConfig, error.what(), "; set CLOCHE_API_KEY, or a writable api_key_file");
  }
}

std::string secret_from(const fs::path& path, const Progress& progress) {
  std::error_code unreadable;
  const bool is_new = !fs::exists(path, unreadable);
  if (is_new) make_key_file(path);
  std::string secret(trim(read_text_file(path, 4 * kKiB, Fault::InvalidConfig)));
  if (secret.empty())
    fail(Fault::InvalidConfig, quote(path.native()), " is empty; remove it, to get a new key");
  check_secret(secret, cat("the key in ", quote(path.native())));
  progress(cat(is_new ? "made an API key, and saved it in " : "the API key is in ",
               printable(path.native())));
  return secret;
}

// `scheme` is in lower case, and ends in a space.
std::string credentials_of(const http::Head& head, std::string_view scheme) {
  const std::string field = head.field("authorization");
  if (lowercase(field.substr(0, scheme.size())) != scheme) return "";
  return std::string(trim(std::string_view(field).substr(scheme.size())));
}

std::string bearer_of(const http::Head& head) { return credentials_of(head, "bearer "); }

// A client that has no setting for a key sends the password in its URL this way.
std::string password_of(const http::Head& head) {
  const std::string pair = from_base64(credentials_of(head, "basic ")).value_or("");
  const size_t colon = pair.find(':');
  return colon == std::string::npos ? "" : pair.substr(colon + 1);
}

// E2B's clients have a header of their own.
std::string secret_of(const http::Head& head) {
  const std::string usual = bearer_of(head) + password_of(head);
  return usual.empty() ? head.field("x-api-key") : usual;
}

}  // namespace

Access::Access(const Config& config, const http::Listener& listener, const Progress& progress)
    : config_(config), is_unix_(listener.address().is_unix()), keys_(config.service.keys) {
  const Config::Service& service = config.service;
  if (service.no_auth && !listener.is_loopback()) {
    fail(Fault::InvalidConfig, "no_auth is only for a loopback port, and ",
         printable(listener.address().url()), " is not one; listen on 127.0.0.1, or use keys");
  }
  if (!config.api_key.empty()) add_secret("default", config.api_key);
  if (!config.api_key.empty() && config.api_key.size() < kShortestSoundSecret && !is_unix_) {
    progress("warning: the API key is short enough to guess; use 16 random characters or more");
  }
  const bool has_way_in =
      is_unix_ || service.no_auth || !service.tls_client_ca.empty() ||
      std::ranges::any_of(keys_, [](const Key& key) { return !key.sha256.empty(); });
  if (!service.api_key_file.empty() || !has_way_in) {
    const auto& file = service.api_key_file.empty() ? service.usual_key_file : service.api_key_file;
    add_secret("default", secret_from(file, progress));
  }
  std::map<std::string, std::string> owners;
  for (const Key& key : keys_) {
    if (!key.certificate.empty() && service.tls_client_ca.empty()) {
      fail(Fault::InvalidConfig, "the key ", quote(key.name),
           " names a certificate; set tls_client_ca too");
    }
    const auto [first, is_new] = owners.emplace(key.sha256, key.name);
    if (!key.sha256.empty() && first->second != key.name) {
      fail(Fault::InvalidConfig, "the keys ", quote(first->second), " and ", quote(key.name),
           " have the same secret; give each its own");
    }
  }
}

// The secret gets the limits of the [keys.NAME] table with the same name, if there is one.
void Access::add_secret(std::string name, std::string_view secret) {
  const auto same_name = std::ranges::find(keys_, name, &Key::name);
  Key key{.name = std::move(name), .quota = config_.service.quota, .ceilings = config_.ceilings};
  if (same_name != keys_.end()) key = *same_name;
  key.sha256 = digest_of(secret);
  if (std::ranges::count(keys_, key.sha256, &Key::sha256) == 0) keys_.push_back(std::move(key));
}

void Access::reload(const Config& fresh, const http::Listener& listener, const Progress& progress) {
  Config merged = config_;
  merged.api_key = fresh.api_key;
  merged.ceilings = fresh.ceilings;
  merged.service.api_key_file = fresh.service.api_key_file;
  merged.service.keys = fresh.service.keys;
  merged.service.quota = fresh.service.quota;
  keys_ = Access(merged, listener, progress).keys_;
  config_ = std::move(merged);
}

Quota Access::quota_of(const std::string& name) const {
  const auto key = std::ranges::find(keys_, name, &Key::name);
  return key != keys_.end() ? key->quota : config_.service.quota;
}

std::optional<Caller> Access::caller_named(const std::string& name) const {
  const auto key = std::ranges::find(keys_, name, &Key::name);
  if (key != keys_.end()) return caller_of(name, key->quota, key->ceilings);
  return name.find(':') != std::string::npos ? std::optional(keyless(name)) : std::nullopt;
}

bool Access::admits_several() const {
  std::set<std::string> names;
  for (const Key& key : keys_) names.insert(key.name);
  const bool admits_without_key = is_unix_ || config_.service.no_auth;
  return names.size() + (admits_without_key ? 1 : 0) > 1 || !config_.service.tls_client_ca.empty();
}

// A browser adds a client certificate or a password by itself, and can reach a loopback port, but a
// page cannot know a secret.
void Access::refuse_pages(const http::Head& head) const {
  const bool is_from_page =
      head.fields.contains("origin") ||
      (head.fields.contains("sec-fetch-site") && head.field("sec-fetch-site") != "none");
  if (is_from_page && (config_.service.no_auth || bearer_of(head).empty())) {
    fail(Fault::Forbidden, "requests from web pages are refused; call the server from a program");
  }
}

void Access::check_origin(const http::Head& head) const {
  refuse_pages(head);
  if (!config_.service.no_auth) return;
  // A page can point its own name at 127.0.0.1, but the browser then sends that name.
  const std::string host = host_in(head.field("host"));
  if (!is_loopback_host(host) &&
      std::ranges::count(config_.service.allowed_hosts, host, host_in) == 0) {
    fail(Fault::Forbidden, "with no_auth, the Host ", quote(host),
         " is refused; add it to allowed_hosts");
  }
  if (head.method == "POST" && head.media_type() != http::kJson &&
      head.media_type() != http::kJsonLines) {
    fail(Fault::Forbidden,
         "with no_auth, a POST must have Content-Type: application/json; add that");
  }
}

Caller Access::caller_of(std::string name, const Quota& quota, Ceilings ceilings) const {
  ceilings.allow_ports = ceilings.allow_ports.value_or(is_unix_);
  ceilings.allow_registries = ceilings.allow_registries.value_or(is_unix_);
  if (!ceilings.backends && !config_.service.is_private) {
    auto& allowed = ceilings.backends.emplace(1, config_.backend);
    if (config_.backend == kAutoBackend)
      allowed.insert(allowed.end(), {"qemu", "firecracker", "gvisor"});
  }
  return {{std::move(name), quota}, ceilings};
}

Caller Access::keyless(std::string name) const {
  return caller_of(std::move(name), config_.service.quota, config_.ceilings);
}

// Hashes are compared, so the comparison's timing reveals nothing about a secret.
const Key* Access::key_with_secret(std::string_view secret) const {
  const auto key =
      secret.empty() ? keys_.end() : std::ranges::find(keys_, digest_of(secret), &Key::sha256);
  return key != keys_.end() ? &*key : nullptr;
}

bool Access::offers_key(const http::Head& head) { return !secret_of(head).empty(); }

void Access::remove_keys(http::Head& request, const std::string& owner) const {
  const auto is_key = [&](const std::string& secret) {
    const Key* key = key_with_secret(secret);
    return key != nullptr && (key->name == owner || secret.size() >= kShortestSoundSecret);
  };
  if (is_key(bearer_of(request) + password_of(request))) request.remove_lines("authorization");
  if (is_key(request.field("x-api-key"))) request.remove_lines("x-api-key");
}

Caller Access::identify(const http::Connection& connection, const http::Head& head) {
  const std::string secret = secret_of(head);
  const Key* key = key_with_secret(secret);
  // If no key is needed, a wrong key is not counted as a guess.
  if (!secret.empty() && !config_.service.no_auth && !config_.service.is_private)
    wrong_keys_.check(connection.peer_address(), secret, key != nullptr);
  return caller_for(key, connection, !secret.empty());
}

bool Access::still_admits(const std::string& name, const http::Connection& connection,
                          const http::Head& head) const {
  try {
    const Key* key = key_with_secret(secret_of(head));
    return caller_for(key, connection, true).tenant.name == name;
  } catch (const Error&) {
    return false;
  }
}

Caller Access::caller_for(const Key* by_secret, const http::Connection& connection,
                          bool has_secret) const {
  const auto holder = [&](const Key& key) {
    Caller caller = caller_of(key.name, key.quota, key.ceilings);
    caller.is_admin = key.is_admin;
    return caller;
  };
  if (by_secret != nullptr) return holder(*by_secret);
  if (const auto name = connection.peer_name()) {
    const auto key = std::ranges::find(keys_, *name, &Key::certificate);
    return key != keys_.end() && !name->empty() ? holder(*key)
                                                : keyless("cert:" + printable(*name));
  }
  if (const auto uid = is_unix_ ? connection.peer_uid() : std::nullopt) {
    const auto key = std::ranges::find(keys_, std::optional<int64_t>(*uid), &Key::uid);
    if (key != keys_.end()) return holder(*key);
    if (*uid != geteuid() && *uid != 0) {
      fail(Fault::Unauthenticated, "uid ", *uid,
           " may not use this socket; have a key made for it");
    }
    Caller owner = keyless(cat("uid:", *uid));
    owner.is_owner = owner.is_admin = true;
    return owner;
  }
  if (config_.service.no_auth) return keyless("no_auth:anyone");
  fail(Fault::Unauthenticated,
       has_secret ? "the API key is not known" : "this server needs an API key",
       "; set CLOCHE_API_KEY, send `Authorization: Bearer KEY`, or use a URL like "
       "http://cloche:KEY@HOST");
}

}  // namespace cloche::server
