// Gets a cgroup for a user who has none of their own, from that user's systemd.
#pragma once

namespace cloche::jail {

// Has this process moved into a new scope with Delegate=yes. False if that is not possible, or if
// it belongs to a service or has limits, which it must not leave.
bool enter_delegated_scope();

}  // namespace cloche::jail
