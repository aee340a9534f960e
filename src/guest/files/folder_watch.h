// Reports the changes in a folder as they happen. It runs in a child of the agent.
#pragma once

#include <string>

namespace cloche::guest {

// Writes lines such as {"kind":"created","path":"a/b.txt"} to stdout, the first of kind "ready".
// docs/sessions.md lists the kinds. Returns when the folder is moved or removed.
void watch_folder(const std::string& folder, bool recursive);

}  // namespace cloche::guest
