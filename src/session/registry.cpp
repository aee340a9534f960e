#include "session/registry.h"

#include "api/secrets.h"
#include "backend/capability_check.h"
#include "base/scope_exit.h"

namespace cloche {
namespace {

constexpr size_t kMostEndedSessions = 4096;

// Runs so many copies of a task side by side.
Task<> in_lanes(int64_t lanes, const std::function<Task<>()>& work) {
  Task<> all = work();
  while (--lanes > 0) all = both(std::move(all), work());
  return all;
}

}  // namespace

SessionRegistry::SessionRegistry(Dispatcher& dispatcher, const fs::path& data_folder,
                                 SessionListener listener)
    : dispatcher_(dispatcher),
      listener_(std::move(listener)),
      catalog_(
          data_folder, dispatcher.checkpoint_store(),
          [this](const SavedRecord& saved) {
            const std::string cause = expiry_cause(saved.spec);
            listener_.on_event("ended", info_of(saved), cause);
            note_end(saved.id, saved.owner, cause);
          },
          dispatcher.progress()) {}

int64_t& SessionRegistry::reserve_slots(const Tenant& tenant, int64_t count) {
  const int64_t most = tenant.quota.max_sessions;
  int64_t& opening = opening_[tenant.name];
  const int64_t used = most > 0 ? std::ssize(known_sessions(&tenant).sessions) + opening : 0;
  if (most > 0 && used + count > most) {
    throw Error(Fault::QuotaExceeded,
                cat("the key ", quote(tenant.name), " has ", used, " of its ", most,
                    " sessions (max_sessions); close ", count > 1 ? "some, or fork fewer" : "one"),
                5);
  }
  return opening += count;
}

Task<std::shared_ptr<Session>> SessionRegistry::open(SessionSpec spec, Tenant tenant,
                                                     Streams& streams) {
  int64_t& opening = reserve_slots(tenant, 1);
  const ScopeExit leave([&] { --opening; });

  Opening opened{.spec = std::move(spec)};
  const SandboxSpec& sandbox = opened.spec.sandbox;
  if (opened.spec.rolls_back)
    require_snapshots(dispatcher_.engine().backend_for(sandbox), "on_failure=rollback");
  if (opened.spec.pauses_when_idle == true)
    require_snapshots(dispatcher_.engine().backend_for(sandbox), "on_idle=pause");
  opened.lease =
      co_await dispatcher_.lease(opened.spec, tenant, opened.base_result, streams.progress());
  opened.spec.folders =
      co_await opened.lease.sandbox->open_session(opened.spec, opened.lease.gateway.get());
  opened.lease.release_cpus();
  opened.base_result.timing = {};
  make_folder(tenant, opened);
  for (const auto& warning : opened.base_result.warnings) streams.report_warning(warning);
  std::erase_if(opened.base_result.warnings,
                [](const Warning& warning) { return warning.code != WarningCode::NotSavable; });
  co_return add(tenant, std::move(opened));
}

// The folder comes before the first save, so that another server can wait for that save.
void SessionRegistry::make_folder(const Tenant& owner, Opening& opened) {
  try {
    if (opened.spec.is_detached) opened.folder = catalog_.create(owner.name, opened.id);
  } catch (const Error& error) {
    opened.base_result.warn(WarningCode::NotSavable,
                            "the session cannot be saved, and so will end with its server: ",
                            error.what(), "; give the server a data_dir that it can write");
  }
}

Task<std::vector<std::shared_ptr<Session>>> SessionRegistry::fork(Session& parent, size_t count,
                                                                  SharedCheckpoint checkpoint,
                                                                  bool is_detached) {
  const Tenant& owner = parent.owner();
  int64_t& opening = reserve_slots(owner, static_cast<int64_t>(count));
  const ScopeExit leave([&] { opening -= static_cast<int64_t>(count); });
  dispatcher_.check_disk_for(parent.spec().sandbox, count);
  if (!checkpoint) checkpoint = co_await parent.checkpoint(false);

  std::vector<Opening> forks_opened(count);
  for (Opening& opened : forks_opened) {
    opened.spec = parent.spec();
    opened.spec.is_detached = is_detached;
    opened.spec.signing_key.clear();
    opened.spec.pause_at.reset();
    opened.base_result = parent.sandbox().base_result();
  }
  // A few at a time, so that a fork does not overflow its owner's place in the queue.
  size_t next = 0;
  const std::function<Task<>()> open_all = [&]() -> Task<> {
    while (next < count) co_await open_fork(owner, *checkpoint, forks_opened[next++]);
  };
  int64_t lanes = dispatcher_.admission().limits().capacity.millicpus / 1000;
  if (owner.quota.max_waiting > 0) lanes = std::min(lanes, owner.quota.max_waiting);
  co_await in_lanes(lanes, open_all);

  std::vector<std::shared_ptr<Session>> forks;
  forks.reserve(count);
  for (Opening& opened : forks_opened) {
    make_folder(owner, opened);
    Session& fork = *forks.emplace_back(add(owner, std::move(opened)));
    fork.checkpoints().restore_from(*checkpoint);
    fork.cells().layers() = parent.cells().layers();
  }
  co_return forks;
}

Task<> SessionRegistry::open_fork(const Tenant& owner, const Checkpoint& checkpoint,
                                  Opening& opened) {
  SandboxSpec& spec = opened.spec.sandbox;
  Dispatcher::Lease& lease = opened.lease;
  lease.ticket = co_await dispatcher_.reserve(opened.spec, owner);
  for (net::PortMapping& port : spec.network.ports) port.external = 0;
  lease.gateway = co_await dispatcher_.engine().gateway_for(spec);
  opened.base_result.exposed_ports = lease.gateway->ports();
  opened.base_result.start = Start::Snapshot;
  const SavedMachine& saved = *checkpoint.machine;
  auto machine = co_await saved.restore();
  lease.sandbox = std::make_unique<Sandbox>(saved.hardware, std::move(machine), checkpoint.machine);
  checkpoint.restore_link(lease.sandbox->link());
  co_await lease.sandbox->handshake(true);
  lease.release_cpus();
}

bool SessionRegistry::needs_loading(std::string_view id, const Tenant& tenant) const {
  return !sessions_.contains(id) && !catalog_.find(tenant.name, id).empty();
}

Task<> SessionRegistry::load(std::string id, Tenant tenant, Ceilings ceilings) {
  co_await loaded_.until([&] { return !loading_.contains(id); });
  if (!needs_loading(id, tenant)) co_return;
  loading_.insert(id);
  const ScopeExit leave([&] {
    loading_.erase(id);
    loaded_.notify();
  });
  const fs::path path = catalog_.find(tenant.name, id);
  co_await catalog_.refresh(path);  // This removes it if it has expired.
  Opening opened{.id = id};
  opened.folder = co_await SavedCatalog::claim(path);
  if (!opened.folder) co_return;
  LoadedSession loaded =
      co_await load_session(*opened.folder, tenant, ceilings, dispatcher_, catalog_);
  const SavedRecord& saved = loaded.saved;
  opened.spec = saved.spec;
  opened.age = info_of(saved).age;
  opened.base_result = saved.base_result;
  opened.base_result.isolation = loaded.hardware->backend->isolation();
  update_operators_secrets(opened.spec.sandbox.network.secrets, ceilings);
  co_await open_gateway(opened);
  opened.lease.sandbox = std::make_unique<Sandbox>(loaded.hardware, nullptr);
  const auto session = add(tenant, std::move(opened));
  session->saver().take_over(std::move(loaded));
  listener_.on_event("loaded", session->info(), "");
}

// The session gets the host's ports that it had, or else any.
Task<> SessionRegistry::open_gateway(Opening& opened) {
  SandboxSpec spec = opened.spec.sandbox;
  spec.network.ports.clear();
  opened.lease.gateway = co_await dispatcher_.engine().gateway_for(spec);
  net::ExposedPorts& exposed = opened.lease.gateway->exposed();
  for (net::PortMapping& port : opened.base_result.exposed_ports) {
    try {
      exposed.add(port);
    } catch (const Error& error) {
      if (error.fault() != Fault::PortInUse) throw;
      port = exposed.add({.internal = port.internal, .is_udp = port.is_udp});
    }
  }
}

std::shared_ptr<Session> SessionRegistry::add(const Tenant& owner, Opening opened) {
  auto session =
      std::make_shared<Session>(dispatcher_, catalog_, listener_, owner, std::move(opened));
  sessions_[session->id()] = session;
  running_.start(run_to_its_end(session));
  return session;
}

Task<> SessionRegistry::run_to_its_end(std::shared_ptr<Session> session) {
  const ScopeExit leave([&] {
    sessions_.erase(session->id());
    note_end(session->id(), session->owner().name, session->state().cause_of_end());
  });
  co_await session->live();
}

void SessionRegistry::note_end(std::string_view id, std::string_view owner,
                               std::string_view cause) {
  const auto copy = [&](std::string_view text) { return std::pmr::string(text, &ended_memory_); };
  ended_.push_front({copy(id), copy(owner), copy(cause)});
  if (ended_.size() > kMostEndedSessions) ended_.pop_back();
}

Task<> SessionRegistry::save_detached(bool only_unused) {
  is_stopping_ = true;
  std::vector<std::shared_ptr<Session>> detached;
  for (const auto& [id, session] : sessions_) {
    if (!session->spec().is_detached) continue;
    session->saver().announce_stop();
    detached.push_back(session);
  }
  size_t next = 0;
  const std::function<Task<>()> save_each = [&]() -> Task<> {
    while (next < detached.size()) {
      Session& session = *detached[next++];
      if (!only_unused || !session.sandbox().is_in_use()) co_await session.pauser().save_and_end();
    }
  };
  co_await in_lanes(dispatcher_.admission().limits().capacity.millicpus / 1000, save_each);
}

Task<> SessionRegistry::end_all(std::string cause) {
  for (const auto& [id, session] : sessions_) session->end(cause);
  co_await running_.until_fewer_than(1);
}

Error SessionRegistry::missing_error(std::string_view id, const Tenant* tenant) const {
  if (const auto ended = std::ranges::find(ended_, id, &EndedSession::id);
      ended != ended_.end() &&
      (tenant == nullptr || ended->owner == std::string_view(tenant->name)))
    return ended_error(ended->cause);
  return {Fault::NotFound,
          cat(tenant != nullptr ? "this key has no" : "there is no", " session ", quote(id),
              "; check the id, and whether its server stopped before it was saved")};
}

std::shared_ptr<Session> SessionRegistry::find(std::string_view id, const Tenant& tenant) const {
  const auto found = sessions_.find(id);
  if (found == sessions_.end() || found->second->owner().name != tenant.name)
    throw missing_error(id, &tenant);
  if (found->second->state().has_ended()) throw ended_error(found->second->state().cause_of_end());
  return found->second;
}

Task<> SessionRegistry::close(std::string id, const Tenant* tenant, std::string cause) {
  co_await loaded_.until([&] { return !loading_.contains(id); });
  if (const auto found = sessions_.find(id); found != sessions_.end()) {
    const auto session = found->second;
    if (tenant != nullptr && session->owner().name != tenant->name) throw missing_error(id, tenant);
    const bool had_ended = session->state().has_ended();
    if (!had_ended) session->close(cause);
    co_await session->until_gone();
    if (!had_ended) co_return;
  }
  fs::path path;
  if (tenant != nullptr) {
    path = catalog_.find(tenant->name, id);
  } else {
    co_await catalog_.refresh();
    for (const auto& [folder, listing] : catalog_.listings()) {
      if (folder.filename() == id) path = folder;
    }
  }
  std::unique_ptr<SavedFolder> folder;
  if (!path.empty()) folder = co_await SavedCatalog::claim(path);
  if (!folder) throw missing_error(id, tenant);
  co_await catalog_.refresh(path);
  co_await off_thread([&] { folder->remove(); });
  if (const auto found = catalog_.listings().find(path); found != catalog_.listings().end()) {
    if (const auto& saved = found->second.saved) {
      listener_.on_event("ended", info_of(*saved), cause);
      note_end(id, saved->owner, cause);
    }
  }
  co_await catalog_.refresh(path);
}

SessionRegistry::Overview SessionRegistry::known_sessions(const Tenant* tenant) const {
  std::multimap<Duration, SessionInfo, std::greater<>> by_age;
  for (const auto& [id, session] : sessions_) {
    if (!session->state().has_ended() &&
        (tenant == nullptr || session->owner().name == tenant->name))
      by_age.emplace(session->age(), session->info());
  }
  Overview overview;
  const fs::path own_folder = tenant != nullptr ? catalog_.folder_of(tenant->name) : fs::path();
  for (const auto& [path, listing] : catalog_.listings()) {
    const std::string id = path.filename();
    if (sessions_.contains(id) || (tenant != nullptr && path.parent_path() != own_folder)) continue;
    if (listing.saved) by_age.emplace(info_of(*listing.saved).age, info_of(*listing.saved));
    if (!listing.saved) overview.damaged[id] = listing.damage;
  }
  for (const auto& [age, info] : by_age) overview.sessions.push_back(info);
  return overview;
}

Task<SessionRegistry::Overview> SessionRegistry::overview(const Tenant* tenant) {
  const fs::path folder = tenant != nullptr ? catalog_.folder_of(tenant->name) : catalog_.root();
  if (!is_stopping_) co_await catalog_.until_others_have_stopped(folder);
  co_await catalog_.refresh();
  co_return known_sessions(tenant);
}

Task<std::optional<SessionInfo>> SessionRegistry::look_up(std::string id) {
  if (!sessions_.contains(id)) co_await catalog_.until_refreshed();
  if (const auto found = sessions_.find(id); found != sessions_.end())
    co_return found->second->state().has_ended() ? std::nullopt
                                                 : std::optional(found->second->info());
  for (const auto& [path, listing] : catalog_.listings()) {
    const auto& saved = listing.saved;
    if (saved && saved->id == id) co_return info_of(*saved);
  }
  co_return std::nullopt;
}

void SessionRegistry::for_each(const std::function<void(Session&)>& visit) const {
  for (const auto& [id, session] : sessions_) visit(*session);
}

}  // namespace cloche
