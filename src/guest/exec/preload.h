// Preloading: a prepared Python runs a program's imports before the program arrives.
//
// On the byte "i", the runner runs the imports in /run/cloche/imports, whose first line says if
// they are trusted. It replies with a line: "+" and each top-level name that Python looked up, or
// "-" and the reason why the preload is unusable. Then it waits again.
#pragma once

#include "guest/exec/interpreter.h"

namespace cloche::guest {

// Returns the side effect by which a program could detect the preload, or "" if there is none.
std::string preload(Interpreter& interpreter, const wire::Preload& message,
                    const ResourceController& controller);

// True if something that is now in the home would have changed those imports.
bool is_shadowed(const Interpreter& interpreter);

}  // namespace cloche::guest
