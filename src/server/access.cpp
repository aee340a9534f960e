#include "server/access.h"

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

// The file gets its name only when it is whole. Of two servers that start at once, one wins.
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

// A table of the same name lends the secret its limits.
void Access::add_secret(std::string name, std::string_view secret) {
  const auto namesake = std::ranges::find(keys_, name, &Key::name);
  Key key{.name = std::move(name), .quota = config_.service.quota, .ceilings = config_.ceilings};
  if (namesake != keys_.end()) key = *namesake;
  key.sha256 = digest_of(secret);
  if (std::ranges::count(keys_, key.sha256, &Key::sha256) == 0) keys_.push_back(std::move(key));
}

bool Access::admits_several() const {
  std::set<std::string> names;
  for (const Key& key : keys_) names.insert(key.name);
  const bool admits_without_key = is_unix_ || config_.service.no_auth;
  return names.size() + (admits_without_key ? 1 : 0) > 1 || !config_.service.tls_client_ca.empty();
}

// A browser adds a client certificate or a password by itself, and can reach a loopback port, but a
// page cannot know a secret.
void Access::screen(const http::Head& head) const {
  const bool is_from_page =
      head.fields.contains("origin") ||
      (head.fields.contains("sec-fetch-site") && head.field("sec-fetch-site") != "none");
  if (is_from_page && (config_.service.no_auth || bearer_of(head).empty())) {
    fail(Fault::Forbidden, "requests from web pages are refused; call the server from a program");
  }
  if (!config_.service.no_auth) return;
  // A page can point its own name at 127.0.0.1, but the browser then sends that name.
  const std::string host = host_in(head.field("host"));
  if (!names_loopback(host) &&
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
  if (!ceilings.backends && !config_.service.is_private) {
    auto& allowed = ceilings.backends.emplace(1, config_.backend);
    if (config_.backend == kAutoBackend)
      allowed.insert(allowed.end(), {"qemu", "firecracker", "gvisor"});
  }
  return {{std::move(name), quota}, ceilings};
}

Caller Access::guest(std::string name) const {
  return caller_of(std::move(name), config_.service.quota, config_.ceilings);
}

Caller Access::identify(const http::Socket& socket, const http::Head& head) {
  const auto holder = [&](const Key& key) { return caller_of(key.name, key.quota, key.ceilings); };
  const std::string secret = bearer_of(head) + password_of(head);
  if (!secret.empty()) {
    // Hashes are compared, so the time that it takes tells nothing of a secret.
    const auto key = std::ranges::find(keys_, digest_of(secret), &Key::sha256);
    // A caller who gets in without a key may send any.
    const bool needs_key = !config_.service.no_auth && !config_.service.is_private;
    if (needs_key) wrong_keys_.check(socket.peer_address(), secret, key != keys_.end());
    if (key != keys_.end()) return holder(*key);
  }
  if (const auto name = socket.peer_name()) {
    const auto key = std::ranges::find(keys_, *name, &Key::certificate);
    return key != keys_.end() && !name->empty() ? holder(*key) : guest("cert:" + printable(*name));
  }
  if (const auto uid = is_unix_ ? socket.peer_uid() : std::nullopt) {
    const auto key = std::ranges::find(keys_, std::optional<int64_t>(*uid), &Key::uid);
    if (key != keys_.end()) return holder(*key);
    if (*uid != geteuid() && *uid != 0) {
      fail(Fault::Unauthenticated, "uid ", *uid,
           " may not use this socket; have a key made for it");
    }
    Caller owner = guest(cat("uid:", *uid));
    owner.is_owner = true;
    return owner;
  }
  if (config_.service.no_auth) return guest("no_auth:anyone");
  fail(Fault::Unauthenticated,
       secret.empty() ? "this server needs an API key" : "the API key is not known",
       "; set CLOCHE_API_KEY, send `Authorization: Bearer KEY`, or use a URL like "
       "http://cloche:KEY@HOST");
}

}  // namespace cloche::server
