#include "engine/session/registry.h"

#include <sys/random.h>

#include "base/hash.h"
#include "base/scope_exit.h"
#include "engine/execution.h"

namespace cloche {
namespace {

constexpr size_t kMostGraves = 4096;

std::string new_session_id() {
  std::string bytes(32, '\0');
  check(getrandom(bytes.data(), bytes.size(), 0), "get random bytes");
  return digest_of(bytes).substr(0, 32);
}

wire::Open opening_order(const SessionRequest& session) {
  wire::Open order{.language = session.request.language, .env = environment_of(session.request)};
  for (const auto& [name, signature, description] : session.tools) {
    order.tools += cat(name, '\0', signature, '\0', description, '\0');
  }
  return order;
}

}  // namespace

Task<std::shared_ptr<Session>> Sessions::open(SessionRequest request, Tenant tenant,
                                              Progress progress) {
  const int64_t most = tenant.quota.max_sessions;
  int64_t& opening = opening_[tenant.name];
  if (most > 0 && std::ssize(of(tenant)) + opening >= most) {
    throw Error(Fault::QuotaExceeded,
                cat("the key ", quote(tenant.name), " has its ", most,
                    " sessions (max_sessions); close one"),
                5);
  }
  ++opening;
  const ScopeExit leave([&] { --opening; });

  Result start;
  Dispatcher::Loan loan = co_await dispatcher_.lend(request.request, tenant, start, progress);
  co_await loan.sandbox->open_session(request.request, loan.gateway.get(), opening_order(request));
  loan.ticket->keep_memory();
  start.timing = {};
  for (const auto& warning : std::exchange(start.warnings, {})) progress("warning: " + warning);
  auto session = std::make_shared<Session>(new_session_id(), std::move(tenant), std::move(request),
                                           dispatcher_, std::move(loan), std::move(start));
  sessions_[session->id()] = session;
  lives_.start(keep(session));
  co_return session;
}

Task<> Sessions::end_all(std::string cause) {
  for (const auto& [id, session] : sessions_) session->end(cause);
  co_await lives_.until_fewer_than(1);
}

Task<> Sessions::keep(std::shared_ptr<Session> session) {
  co_await session->live();
  sessions_.erase(session->id());
  graves_.push_back({session->id(), session->owner().name, session->ending()});
  if (graves_.size() > kMostGraves) graves_.pop_front();
}

std::shared_ptr<Session> Sessions::find(std::string_view id, const Tenant& tenant) const {
  if (const auto found = sessions_.find(id);
      found != sessions_.end() && found->second->owner().name == tenant.name) {
    if (!found->second->ending().empty()) throw ended_error(found->second->ending());
    return found->second;
  }
  if (const auto grave = std::ranges::find(graves_, id, &Grave::id);
      grave != graves_.end() && grave->owner == tenant.name) {
    throw ended_error(grave->cause);
  }
  fail(Fault::NotFound, "this key has no session ", quote(id),
       "; check the id, and whether the server has been restarted");
}

std::vector<std::shared_ptr<Session>> Sessions::of(const Tenant& tenant) const {
  std::vector<std::shared_ptr<Session>> owned;
  for (const auto& [id, session] : sessions_) {
    if (session->owner().name == tenant.name && session->ending().empty()) owned.push_back(session);
  }
  std::ranges::sort(owned, {}, &Session::born);
  return owned;
}

}  // namespace cloche
