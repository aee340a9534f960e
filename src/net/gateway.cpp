#include "net/gateway.h"

#include <algorithm>

#include "base/scope_exit.h"
#include "base/text_file.h"
#include "net/relay.h"

namespace cloche::net {
namespace {

constexpr size_t kMostDenials = 100;
constexpr size_t kSpareLookups = 16;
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

}  // namespace

Gateway::Gateway(const Access& access, size_t most, const Settings& settings)
    : most_(most),
      policy_(access.allowed_domains, settings.allowed_ranges),
      exposed_(access.ports, most,
               [this](wire::Job& job, int socket) { return carry(job, socket, nullptr); }) {
  if (!access.goes_out()) return;
  dialer_ = std::make_unique<Dialer>(policy_, settings);
  opening_ = {read_authority(settings.extra_ca)};
}

Task<> Gateway::serve(wire::Link& link) {
  if (!dialer_) return exposed_.serve(link);
  return both(both(outgoing_.run(), catch_all(link)), exposed_.serve(link));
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

Task<> Gateway::catch_all(wire::Link& link) {
  while (true) {
    co_await outgoing_.until_fewer_than(most_ + kSpareLookups);
    co_await link.until_caught_up();
    auto job = std::make_unique<wire::Job>(link, wire::Catch());
    close_spare_streams(*job);
    auto wanted = co_await job->expect<wire::Wanted>();
    co_await heed_cancellation();  // A group that has ended would keep the job past its link.
    outgoing_.start(on_its_own(go_out(std::move(job), std::move(wanted))));
  }
}

// The guest takes a job that ends without a verdict for a refusal.
Task<> Gateway::go_out(std::unique_ptr<wire::Job> job, wire::Wanted wanted) {
  const std::string& host = wanted.host;
  const uint16_t port = wanted.port;
  if (port == 0) {
    const bool exists = co_await dialer_->exists(host);
    co_return job->judge(exists);
  }
  if (connections_ == most_)
    co_return deny(host, port, cat(most_, " connections are open (the limit connections)"));
  ++connections_;
  const ScopeExit leave([this] { --connections_; });
  Fd socket;
  try {
    socket = co_await dialer_->dial(host, port);
  } catch (const Refusal& refusal) {
    deny(host, port, refusal.what());
  }
  if (!socket) co_return;
  job->judge(true);
  Inspector inspector([&](std::string_view name) { return policy_.check_host(name, port); });
  co_await carry(*job, socket.get(), policy_.has_allowlist() ? &inspector : nullptr);
  if (const auto& objection = inspector.objection())
    deny(objection->host.empty() ? host : objection->host, port, objection->reason);
}

Task<> Gateway::carry(wire::Job& job, int socket, Inspector* inspector) {
  ++sending_;
  bool is_sending = true;
  const std::function<void()> on_sent = [&] {
    if (std::exchange(is_sending, false)) --sending_;
    changed_.notify();
  };
  const ScopeExit leave(on_sent);
  co_await relay(job, socket, inspector, on_sent);
}

}  // namespace cloche::net
