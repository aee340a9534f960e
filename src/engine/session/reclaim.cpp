#include "engine/session/reclaim.h"

namespace cloche {
namespace {

constexpr Duration kRecheckInterval = 100ms;

Task<> pause_urgently(std::shared_ptr<Session> session) { co_await session->pause_for_room(true); }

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
    while (true) {
      co_await dispatcher_.load_changed().until(
          [this] { return admission_.spare_memory_mb() < 0 || admission_.shortage(); });
      const auto shortage = admission_.shortage();
      const bool has_tried = co_await free_some(shortage.value_or(Admission::Shortage()));
      if (!has_tried && shortage) admission_.refuse_for_shortage();
      if (!has_tried && !shortage) co_await sleep_for(kRecheckInterval);
    }
  }

  // False if there is nothing left to try.
  Task<bool> free_some(Admission::Shortage shortage) {
    if (const auto session = idlest(shortage)) {
      co_await session->pause_for_room(false);
      co_return true;
    }
    bool has_evicted = false;
    if (shortage.is_of_disk && !shortage.tenant) {
      try {
        co_await off_thread(
            [&] { has_evicted = dispatcher_.engine().library().cache().evict_one(); });
      } catch (const std::exception& failure) {
        if (is_cancellation(failure)) throw;
      }
    }
    if (has_evicted) admission_.admit();
    co_return has_evicted;
  }

  std::shared_ptr<Session> idlest(const Admission::Shortage& shortage) {
    const auto rank = [&](const Session& session) {
      const Resources kept = admission_.kept_by(session.owner());
      return std::pair(shortage.is_of_disk ? kept.disk_mb : kept.memory_mb, session.idle_time());
    };
    std::shared_ptr<Session> best;
    for (const auto& [id, session] : sessions_) {
      const bool would_help = !shortage.tenant || session->owner().name == *shortage.tenant;
      if (would_help && session->may_pause_for_room(false) &&
          (!best || rank(*session) > rank(*best)))
        best = session;
    }
    return best;
  }

  // All at once, since each goes on growing until its own pause begins.
  Task<> stop_growth() {
    while (true) {
      co_await dispatcher_.load_changed().until([this] { return is_over_by(16); });
      Session* largest = nullptr;
      for (const auto& [id, session] : sessions_) {
        if (!session->is_growing() || !session->ending().empty()) continue;
        if (session->may_pause_for_room(true)) {
          pauses_.start(pause_urgently(session));
        } else if (largest == nullptr || session->memory_mb() > largest->memory_mb()) {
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
