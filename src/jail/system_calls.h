// What code in a container, or an installer, may ask of the host's kernel.
#pragma once

#include <string>

namespace cloche::jail {

// A seccomp program. A call that it does not list fails with ENOSYS.
std::string compile_system_call_filter();

}  // namespace cloche::jail
