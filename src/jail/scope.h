// Gets a cgroup for a user who has none of their own, from that user's systemd.
#pragma once

namespace cloche::jail {

// Asks systemd to move this process into a new scope with Delegate=yes. False if that fails, or if
// the process is in a service or a cgroup with limits, which it must not leave.
bool enter_delegated_scope();

}  // namespace cloche::jail
