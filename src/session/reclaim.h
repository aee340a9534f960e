// Gets memory and disk back from sessions, which are admitted by what they use.
//
// Before a run is refused, idle sessions are paused, beginning with the tenant who holds most.
// Sessions can also grow past the capacity, in the background. Then the idle ones are paused; at a
// sixteenth more, those that are growing too; and at an eighth more, one that grows and cannot be
// paused is ended, before the host's kernel would end something at random.
#pragma once

#include "session/session.h"

namespace cloche {

using SessionsById = std::map<std::string, std::shared_ptr<Session>, std::less<>>;

// Ends only by cancellation.
Task<> reclaim(Dispatcher& dispatcher, const SessionsById& sessions);

}  // namespace cloche
