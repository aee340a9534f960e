#include "engine/session/registry.h"

#include "base/scope_exit.h"
#include "engine/capability_check.h"
#include "engine/execution.h"

namespace cloche {
namespace {

constexpr size_t kMostGraves = 4096;

wire::Open opening_order(const SessionRequest& session) {
  wire::Open order{.language = session.request.language, .env = environment_of(session.request)};
  for (const auto& [name, signature, description] : session.tools) {
    order.tools += cat(name, '\0', signature, '\0', description, '\0');
  }
  return order;
}

}  // namespace

int64_t& Sessions::claim(const Tenant& tenant, int64_t count) {
  const int64_t most = tenant.quota.max_sessions;
  int64_t& opening = opening_[tenant.name];
  const int64_t used = std::ssize(of(tenant)) + opening;
  if (most > 0 && used + count > most) {
    throw Error(Fault::QuotaExceeded,
                cat("the key ", quote(tenant.name), " has ", used, " of its ", most,
                    " sessions (max_sessions); close ", count > 1 ? "some, or fork fewer" : "one"),
                5);
  }
  return opening += count;
}

Task<std::shared_ptr<Session>> Sessions::open(SessionRequest request, Tenant tenant,
                                              Progress progress) {
  int64_t& opening = claim(tenant, 1);
  const ScopeExit leave([&] { --opening; });

  Seed seed{.request = std::move(request)};
  const Request& machine = seed.request.request;
  if (seed.request.rolls_back)
    require_snapshots(dispatcher_.engine().backend_for(machine), "on_failure=rollback");
  seed.loan = co_await dispatcher_.lend(machine, tenant, seed.blank, progress);
  co_await seed.loan.sandbox->open_session(machine, seed.loan.gateway.get(),
                                           opening_order(seed.request));
  seed.loan.settle();
  seed.blank.timing = {};
  for (const auto& warning : std::exchange(seed.blank.warnings, {}))
    progress("warning: " + warning);
  co_return plant(tenant, std::move(seed), nullptr);
}

Task<std::vector<std::shared_ptr<Session>>> Sessions::fork(Session& parent, size_t count,
                                                           SharedCheckpoint checkpoint) {
  const Tenant& owner = parent.owner();
  int64_t& opening = claim(owner, static_cast<int64_t>(count));
  const ScopeExit leave([&] { opening -= static_cast<int64_t>(count); });
  dispatcher_.check_disk_for(parent.request().request, count);
  if (!checkpoint) checkpoint = co_await parent.checkpoint(false);

  std::vector<Seed> seeds(count);
  for (Seed& seed : seeds) {
    seed.request = parent.request();
    seed.blank = parent.blank();
  }
  // A few at a time, so that a fork does not overflow its owner's place in the queue.
  size_t next = 0;
  const auto copy_all = [&]() -> Task<> {
    while (next < count) co_await copy(owner, *checkpoint, seeds[next++]);
  };
  Task<> copying = copy_all();
  int64_t lanes = dispatcher_.admission().limits().capacity.millicpus / 1000;
  if (owner.quota.max_waiting > 0) lanes = std::min(lanes, owner.quota.max_waiting);
  while (--lanes > 0) copying = both(std::move(copying), copy_all());
  co_await std::move(copying);

  std::vector<std::shared_ptr<Session>> forks;
  forks.reserve(count);
  for (Seed& seed : seeds) forks.push_back(plant(owner, std::move(seed), checkpoint.get()));
  co_return forks;
}

Task<> Sessions::copy(const Tenant& owner, const Checkpoint& checkpoint, Seed& seed) {
  Request& request = seed.request.request;
  Dispatcher::Loan& loan = seed.loan;
  loan.ticket = co_await dispatcher_.reserve(request, owner);
  for (net::PortMapping& port : request.network.ports) port.external = 0;
  loan.gateway = dispatcher_.engine().gateway_for(request);
  if (loan.gateway) seed.blank.exposed_ports = loan.gateway->ports();
  seed.blank.start = Start::Snapshot;
  auto machine = co_await Dispatcher::restore(*checkpoint.vm);
  loan.sandbox =
      std::make_unique<Sandbox>(checkpoint.vm->hardware, std::move(machine), checkpoint.vm);
  checkpoint.hand_to(loan.sandbox->link());
  co_await loan.sandbox->greet(true);
  loan.settle();
}

std::shared_ptr<Session> Sessions::plant(const Tenant& owner, Seed seed, const Checkpoint* origin) {
  auto session =
      std::make_shared<Session>(owner, std::move(seed.request), dispatcher_, std::move(seed.loan),
                                std::move(seed.blank), on_end_, origin);
  sessions_[session->id()] = session;
  lives_.start(keep(session));
  return session;
}

Task<> Sessions::end_all(std::string cause) {
  for (const auto& [id, session] : sessions_) session->end(cause);
  co_await lives_.until_fewer_than(1);
}

Task<> Sessions::keep(std::shared_ptr<Session> session) {
  const ScopeExit leave([&] {
    sessions_.erase(session->id());
    graves_.push_back({session->id(), session->owner().name, session->ending()});
    if (graves_.size() > kMostGraves) graves_.pop_front();
  });
  co_await session->live();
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
