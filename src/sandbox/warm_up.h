// The warm-up of a pooled sandbox. An emulator translates code when it first meets it, and a clone
// copies each page when it first writes to it, so the second run in a VM is by far the quicker.
#pragma once

#include "api/specs.h"
#include "wire/link.h"

namespace cloche {

// Runs a fixed program that writes no file. It uses up the prepared interpreter.
Task<> run_warm_up(wire::Link& link, Language language);

}  // namespace cloche
