// Imports that a waiting Python does ahead of its program.
//
// At the byte "i" the runner does those in /run/cloche/imports, whose first line says whether they
// are trusted. It answers with a line: "+" and each top-level name that Python has looked for, or
// "-" and its objection. Then it waits again.
#pragma once

#include "guest/interpreter.h"

namespace cloche::guest {

// Returns how a program could tell that it had not done them itself; "" if it could not.
std::string preload(Interpreter& interpreter, const wire::Preload& order, const Cage& cage);

// True if something that is now in the home would have changed those imports.
bool is_shadowed(const Interpreter& interpreter);

}  // namespace cloche::guest
