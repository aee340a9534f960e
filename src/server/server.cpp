#include "server/server.h"

#include <malloc.h>

#include "base/scope_exit.h"

namespace cloche::server {
namespace {

constexpr Duration kKeepAliveTime = 75s;  // Longer than the usual proxy's, so that it closes first.
constexpr Duration kShutdownStepTimeout = 3s;

http::TlsContext load_tls(const Config::Service& settings) {
  if (!settings.tls_cert.empty()) {
    return http::server_tls({settings.tls_cert, settings.tls_key, settings.tls_client_ca});
  }
  if (!settings.tls_key.empty() || !settings.tls_client_ca.empty()) {
    fail(Fault::InvalidConfig,
         "tls_key and tls_client_ca need the server's certificate; set tls_cert");
  }
  return nullptr;
}

http::Address address_for(const Config::Service& settings) {
  auto address = http::Address::parse(settings.listen, "the address to listen on");
  const bool has_tls = !settings.tls_cert.empty();
  if (address.is_unix() && has_tls) {
    fail(Fault::InvalidConfig,
         "TLS is not for a Unix socket; remove tls_cert, or listen on a port");
  }
  if (address.tls && !has_tls)
    fail(Fault::InvalidConfig, "https needs a certificate; set tls_cert");
  if (!address.prefix.empty())
    fail(Fault::InvalidConfig, "the address to listen on has a path; remove it");
  address.tls = has_tls;
  return address;
}

// Other users can open the socket only if one of them could have a key.
mode_t socket_mode_for(const Config& config) {
  const bool is_shared = !config.service.keys.empty() || !config.service.api_key_file.empty();
  return is_shared || !config.api_key.empty() ? 0666 : 0600;
}

}  // namespace

Server::Server(const Config& config, Engine& engine, Progress progress)
    : settings_(config.service),
      progress_(std::move(progress)),
      tls_(load_tls(settings_)),
      listener_(address_for(settings_), socket_mode_for(config)),
      service_{.config = config,
               .engine = engine,
               .progress = progress_,
               .access = Access(config, listener_, progress_),
               .port_hosts = PortHosts(settings_.port_url, listener_.address()),
               .audit = Audit(settings_, progress_)} {
  if (!tls_ && !listener_.is_loopback() && !listener_.address().is_unix()) {
    progress_("warning: without TLS, keys and code cross the network in the clear; set tls_cert");
  }
}

Task<> Server::run() {
  auto front = both(both(connections_.run(), e2b_.maintain()), both(accept_all(), return_memory()));
  auto back = both(both(service_.dispatcher.maintain(), service_.sessions.maintain()),
                   service_.audit.write_loop());
  // Calls use the dispatcher until their last step, so they must end before the dispatcher does.
  return either(either(until_drained(), std::move(front)), std::move(back));
}

void Server::drain() {
  if (std::exchange(service_.is_draining, true)) service_.cancel_all.set();
  draining_.set();
}

Task<> Server::finish_calls() {
  const auto all_answered = [this] {
    return service_.execution_ended.until([this] { return service_.executions == 0; });
  };
  if (service_.executions > 0 && !settings_.is_private) {
    progress_(cat("draining: waiting up to ", settings_.drain_seconds, " s for ",
                  service_.executions, service_.executions == 1 ? " run" : " runs"));
  }
  co_await within(settings_.drain_seconds * 1s, either(all_answered(), service_.cancel_all.wait()));
  service_.cancel_all.set();
  co_await within(kShutdownStepTimeout, all_answered());
}

Task<> Server::until_drained() {
  co_await draining_.wait();
  co_await both(finish_calls(), service_.sessions.save_unused());
  co_await service_.sessions.save_all();
  co_await within(kShutdownStepTimeout, service_.sessions.end_all(std::string(kShutDown)));
  co_await within(kShutdownStepTimeout, service_.audit.until_written());
  // A request that has just been read gets its refusal, by which its sender knows that nothing ran.
  co_await within(200ms, connections_.until_fewer_than(1));
}

void Server::reload(const std::function<Config()>& read_settings) {
  const auto attempt = [this](std::string_view what, const std::function<void()>& step) {
    try {
      step();
      progress_(cat("reloaded ", what));
    } catch (const std::exception& failure) {
      progress_(
          cat("could not reload ", what, ", and so kept the old: ", as_error(failure).what()));
    }
  };
  attempt("the audit log and the TLS files", [this] {
    service_.audit.reopen();
    tls_ = load_tls(settings_);
  });
  attempt("the keys, quotas and ceilings", [&] {
    Access& access = service_.access;
    access.reload(read_settings(), listener_, progress_);
    const auto quota_of = std::bind_front(&Access::quota_of, &access);
    service_.dispatcher.admission().reconfigure(access.admits_several(), quota_of);
    ++service_.reloads;
    service_.reloaded.notify();
    service_.sessions.for_each([&](Session& session) {
      const auto caller = access.caller_named(session.owner().name);
      session.reconfigure(quota_of(session.owner().name),
                          caller ? caller->ceilings : Ceilings{.secrets = net::Secrets()});
    });
  });
}

// At the limit an unauthenticated connection is evicted, so keyless peers cannot lock others out.
Task<> Server::accept_all() {
  const auto limit = static_cast<size_t>(settings_.max_connections);
  while (true) {
    Fd peer = co_await listener_.accept();
    while (connections_.size() >= limit) {
      if (!unauthenticated_.empty()) unauthenticated_.front()->set();
      co_await within(100ms, connections_.until_fewer_than(limit));
    }
    connections_.start(serve(std::move(peer)));
  }
}

Task<> Server::serve(Fd peer) {
  http::Connection connection(std::move(peer));
  Latch evicted;
  unauthenticated_.push_back(&evicted);
  ++service_.connections;
  const ScopeExit leave([&] {
    unauthenticated_.remove(&evicted);
    --service_.connections;
    was_busy_ = true;
  });
  try {
    co_await either(serve_requests(connection, evicted), evicted.wait());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // There is nobody left to tell.
  }
}

// Returns the caller's connection counter, which must be decremented afterwards. Unauthenticated
// connections can be evicted, so they count as free.
int64_t& Server::count_connection_of(const std::string& caller) {
  const auto taken = static_cast<int64_t>(service_.connections - unauthenticated_.size());
  int64_t& count = connections_of_[caller];
  if (count > 0 && fair_share(count, settings_.max_connections - taken) < 1) {
    throw Error(Fault::QuotaExceeded,
                cat("the key ", quote(caller), " holds its share of the server's connections ",
                    "(max_connections); let some calls end, or close some sessions"),
                1);
  }
  return ++count;
}

Task<> Server::serve_requests(http::Connection& connection, Latch& evicted) {
  Duration timeout = settings_.client_timeout * 1s;
  if (tls_) {
    const bool is_secure = co_await within(timeout, connection.start_tls(tls_).accept());
    if (!is_secure) co_return;
  }
  http::Reader reader(connection.stream(), http::MessageKind::Request);
  for (bool goes_on = true; goes_on; timeout = kKeepAliveTime) {
    const auto has_request = co_await within(timeout, reader.has_message());
    if (has_request != true) co_return;
    int64_t* callers_count = nullptr;
    const ScopeExit leave([&] {
      if (callers_count != nullptr) --*callers_count;
    });
    Exchange exchange(connection, reader, settings_, buffered_, [&](const std::string& caller) {
      callers_count = &count_connection_of(caller);
      unauthenticated_.remove(&evicted);
    });
    co_await exchange.read_head();
    if (service_.is_draining) exchange.close_afterwards();
    const bool is_answered = co_await e2b_.answer(exchange);
    if (!is_answered) co_await answer(routes_, service_, exchange);
    if (exchange.is_admitted()) unauthenticated_.push_back(&evicted);
    goes_on = exchange.keeps_alive();
    was_busy_ = true;
  }
  co_await within(kShutdownStepTimeout, connection.close_gracefully());
}

// Without this, the allocator would keep the memory that a burst of requests once needed.
Task<> Server::return_memory() {
  while (true) {
    co_await sleep_for(2s);
    if (std::exchange(was_busy_, false)) malloc_trim(0);
  }
}

}  // namespace cloche::server
