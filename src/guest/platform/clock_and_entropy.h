#pragma once

#include "wire/messages.h"

namespace cloche::guest {

// Makes this guest differ from every other clone of its snapshot: sets the clock, and reseeds the
// kernel's random generator. The runners reseed what lives in user space.
void refresh_clock_and_entropy(const wire::Hello& hello);

}  // namespace cloche::guest
