#include "net/gateway.h"

#include <algorithm>

#include "base/scope_exit.h"
#include "base/text_file.h"
#include "io/sockets.h"
#include "net/proxy.h"
#include "net/relay.h"
#include "net/secrets.h"
#include "wire/job_stream.h"

namespace cloche::net {
namespace {

constexpr size_t kMostDenials = 100;
constexpr size_t kSpareLookups = 16;
constexpr size_t kMostNames = 100;  // On one connection.
constexpr Duration kDrainTime = 10s;

std::string read_authority(const std::string& path) {
  if (path.empty()) return "";
  std::string text = read_text_file(path, kMiB, Fault::InvalidConfig);
  if (text.find("-----BEGIN CERTIFICATE") == std::string::npos ||
      text.find("PRIVATE KEY") != std::string::npos) {
    fail(Fault::InvalidConfig, "extra_ca is ", quote(path),
         "; give a PEM file with certificates, and no key, since the code can read it");
  }
  return text;
}

// The files in runners/package_settings suit a sandbox that cannot fetch packages.
std::optional<std::map<std::string, std::string>> package_settings_for(const Outgoing& outgoing,
                                                                       const ProxySettings& proxy) {
  if (outgoing.allow_registries) return proxy.registries->guest_settings;
  if (outgoing.is_open()) return std::map<std::string, std::string>();
  return std::nullopt;
}

}  // namespace

Gateway::Gateway(const Access& access, size_t most, const Settings& settings, ProxySettings proxy)
    : most_(most),
      settings_(settings),
      guest_(access.guest),
      exposed_(access.ports, most,
               [this](wire::Job& job, Stream& peer) { return relay_tcp(job, peer, nullptr); }) {
  set_outgoing(access, std::move(proxy));
}

void Gateway::set_outgoing(const Outgoing& outgoing, ProxySettings proxy) {
  if (!guest_.is_on && !outgoing.goes_out()) return;
  wire::Connect opening{.authorities = read_authority(settings_.extra_ca),
                        .package_settings = package_settings_for(outgoing, proxy)};
  if (!authority_ && (outgoing.needs_proxy() || !guest_.authority.empty()))
    authority_ = std::make_unique<http::CertificateAuthority>(guest_.authority);
  if (authority_) opening.authorities += '\n' + authority_->certificate();
  for (const auto& [name, secret] : outgoing.secrets)
    opening.variables.push_back(cat(name, '=', placeholder_for(name)));
  egress_ = std::make_shared<Egress>(outgoing, settings_, std::move(proxy));
  guest_ = {.is_on = true, .authority = authority_ ? authority_->saved() : ""};
  opening_ = std::move(opening);
  policy_changed_.notify();
}

Task<> Gateway::serve(wire::Link& link) {
  return both(both(outgoing_.run(), await_all_egress(link)), exposed_.serve(link));
}

Task<> Gateway::drain() {
  if (sending_ > 0) co_await within(kDrainTime, changed_.until([this] { return sending_ == 0; }));
}

std::vector<Denial> Gateway::take_denials(bool& is_complete) {
  is_complete = !std::exchange(has_more_denials_, false);
  return std::exchange(denials_, {});
}

void Gateway::deny(std::string_view host, uint16_t port, std::string reason) {
  Denial denial{printable(host), port, std::move(reason)};
  if (std::ranges::count(denials_, denial) > 0) return;
  has_more_denials_ = denials_.size() == kMostDenials;
  if (!has_more_denials_) denials_.push_back(std::move(denial));
}

Task<> Gateway::await_all_egress(wire::Link& link) {
  co_await policy_changed_.until([this] { return egress_ != nullptr; });
  while (true) {
    co_await outgoing_.until_fewer_than(most_ + kSpareLookups);
    co_await link.until_caught_up();
    auto job = std::make_unique<wire::Job>(link, wire::AwaitEgress());
    close_spare_streams(*job);
    auto request = co_await job->expect<wire::EgressRequest>();
    outgoing_.start(isolate_failure(connect_out(std::move(job), std::move(request))));
  }
}

// If a job ends without a decision, the guest treats the connection as refused.
Task<> Gateway::connect_out(std::unique_ptr<wire::Job> job, wire::EgressRequest request) {
  Connection connection{*job, std::move(request.host), request.port, egress_};
  const std::string& host = connection.host;
  const uint16_t port = connection.port;
  if (port == 0) {
    bool exists = egress_->registry_at(host, 0) != nullptr;
    if (!exists) exists = co_await connection.egress->dialer().exists(host);
    co_return job->decide(exists);
  }
  if (connections_ == most_)
    co_return deny(host, port, cat(most_, " connections are open (the limit connections)"));
  ++connections_;
  const ScopeExit leave([this] { --connections_; });
  const auto site = egress_->proxied_site(host, port);
  auto serving = site ? proxy_out(connection, *site) : relay_out(connection);
  try {
    co_await either(std::move(serving), reset_once_forbidden(connection));
  } catch (const Refusal& refusal) {
    deny(host, port, refusal.what());
  }
}

Task<> Gateway::relay_out(Connection& connection) {
  const Policy& policy = connection.egress->policy();
  Fd socket = co_await connection.egress->dialer().dial(connection.host, connection.port);
  if (!socket) co_return;
  connection.job.decide(true);
  Inspector inspector([&](std::string_view name) -> std::string {
    auto& names = connection.names;
    if (std::ranges::count(names, name) == 0) names.emplace_back(name);
    if (names.size() > kMostNames) return "the connection has named too many sites";
    return egress_->policy().check_host(name, connection.port);
  });
  SocketStream peer(std::move(socket));
  Inspector* used = policy.has_allowlist() ? &inspector : nullptr;
  co_await relay_tcp(connection.job, peer, used);
  if (const auto& violation = inspector.violation()) {
    deny(violation->host.empty() ? connection.host : violation->host, connection.port,
         violation->reason);
  }
}

Task<> Gateway::proxy_out(Connection& connection, Site site) {
  Proxy proxy(*connection.egress, std::move(site), [&](std::string reason) {
    deny(connection.host, connection.port, std::move(reason));
  });
  const bool has_answered = co_await proxy.connect();
  if (!has_answered) co_return;
  connection.job.decide(true);
  const ScopeExit leave(begin_sending());
  wire::JobStream guest(connection.job);
  co_await survives(proxy.serve(guest, *authority_));
}

Task<> Gateway::reset_once_forbidden(const Connection& connection) {
  co_await policy_changed_.until([&] { return !still_allows(connection); });
  connection.job.stop(SIGKILL);
  deny(connection.host, connection.port, "it was reset when the network policy changed");
}

// The proxy keeps to the policy that it began with, so that must be the same for its site.
bool Gateway::still_allows(const Connection& connection) const {
  if (connection.egress == egress_) return true;
  const Egress& before = *connection.egress;
  const Egress& now = *egress_;
  const std::string& host = connection.host;
  const uint16_t port = connection.port;
  if (const auto site = before.proxied_site(host, port)) {
    return before.secrets_for(*site) == now.secrets_for(*site) &&
           (before.registry_at(host, port) == nullptr) ==
               (now.registry_at(host, port) == nullptr) &&
           before.policy().check_host(host, port).empty() ==
               now.policy().check_host(host, port).empty();
  }
  // Nobody has read which site a connection is for, unless it began under an allowlist.
  if (now.policy().has_allowlist() && !before.policy().has_allowlist()) return false;
  return std::ranges::all_of(connection.names, [&](const std::string& name) {
    return now.policy().check_host(name, port).empty();
  });
}

std::function<void()> Gateway::begin_sending() {
  ++sending_;
  return [this, is_sending = std::make_shared<bool>(true)] {
    if (std::exchange(*is_sending, false)) --sending_;
    changed_.notify();
  };
}

Task<> Gateway::relay_tcp(wire::Job& job, Stream& peer, Inspector* inspector) {
  const std::function<void()> on_sent = begin_sending();
  const ScopeExit leave(on_sent);
  wire::JobStream guest(job);
  co_await relay(guest, peer, inspector, on_sent);
}

}  // namespace cloche::net
