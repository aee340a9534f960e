#include "session/reclaim.h"

namespace cloche {
namespace {

constexpr Duration kRecheckInterval = 100ms;

Task<> pause_urgently(std::shared_ptr<Session> session) {
  co_await session->pauser().pause_for_room(true);
}

class Reclaimer {
 public:
  Reclaimer(Dispatcher& dispatcher, const SessionsById& sessions)
      : dispatcher_(dispatcher), admission_(dispatcher.admission()), sessions_(sessions) {}

  Task<> run() { return both(both(make_room(), stop_growth()), pauses_.run()); }

 private:
  [[nodiscard]] bool is_over_by(int64_t part) const {
    return -admission_.spare_memory_mb() > admission_.limits().capacity.memory_mb / part;
  }

  Task<> make_room() {
    const auto is_short = [this] {
      return admission_.spare_memory_mb() < 0 || admission_.shortage();
    };
    while (true) {
      co_await dispatcher_.load_changed().until(is_short);
      if (const auto shortage = admission_.shortage(); shortage && shortage->is_lasting) {
        const bool has_tried = co_await free_for(*shortage);
        has_tried ? admission_.admit() : admission_.refuse_for_shortage();
        continue;
      }
      // Wait first, because a sandbox that is about to end may free enough.
      co_await sleep_for(kRecheckInterval);
      const auto session =
          is_short() ? best_to_pause(admission_.shortage().value_or(Admission::Shortage()))
                     : nullptr;
      if (session) co_await session->pauser().pause_for_room(false);
    }
  }

  // False if nothing would help. No session is paused for a request that cannot fit anyway.
  Task<bool> free_for(Admission::Shortage shortage) {
    int64_t missing_mb = shortage.missing_mb;
    for (const auto& [id, session] : sessions_) {
      if (session->pauser().may_pause_for_room(false))
        missing_mb -= shortage.is_of_disk ? session->sandbox().held().disk_mb
                                          : session->sandbox().held().memory_mb;
    }
    if (missing_mb <= 0) {
      const auto session = best_to_pause(shortage);
      if (session) co_await session->pauser().pause_for_room(false);
      co_return session != nullptr;
    }
    bool has_evicted = false;
    store::Store& cache = dispatcher_.engine().library().cache();
    try {
      if (shortage.is_of_disk)
        co_await off_thread([&] { has_evicted = cache.evict_for(missing_mb * kMiB); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    co_return has_evicted;
  }

  std::shared_ptr<Session> best_to_pause(const Admission::Shortage& shortage) {
    const auto rank = [&](const Session& session) {
      const Resources kept = admission_.kept_by(session.owner());
      return std::pair(shortage.is_of_disk ? kept.disk_mb : kept.memory_mb,
                       session.sandbox().idle_time());
    };
    std::shared_ptr<Session> best;
    for (const auto& [id, session] : sessions_) {
      const bool would_help = !shortage.tenant || session->owner().name == *shortage.tenant;
      if (would_help && session->pauser().may_pause_for_room(false) &&
          (!best || rank(*session) > rank(*best)))
        best = session;
    }
    return best;
  }

  // Pauses all growing sessions at once, because each keeps growing until its pause begins.
  Task<> stop_growth() {
    while (true) {
      co_await dispatcher_.load_changed().until([this] { return is_over_by(16); });
      Session* largest = nullptr;
      for (const auto& [id, session] : sessions_) {
        if (!session->sandbox().is_growing() || session->state().has_ended()) continue;
        if (session->pauser().may_pause_for_room(true)) {
          pauses_.start(pause_urgently(session));
        } else if (largest == nullptr ||
                   session->sandbox().held().memory_mb > largest->sandbox().held().memory_mb) {
          largest = session.get();
        }
      }
      if (largest != nullptr && is_over_by(8))
        largest->end(
            "its work in the background took more memory than the server had left, and it could "
            "not be paused");
      co_await sleep_for(kRecheckInterval);
    }
  }

  Dispatcher& dispatcher_;
  Admission& admission_;
  const SessionsById& sessions_;
  TaskGroup pauses_{dispatcher_.progress()};
};

}  // namespace

Task<> reclaim(Dispatcher& dispatcher, const SessionsById& sessions) {
  Reclaimer reclaimer(dispatcher, sessions);
  co_await reclaimer.run();
}

}  // namespace cloche
