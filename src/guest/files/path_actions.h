// Inspects, moves, removes and makes paths. It runs as the user, in a child of the agent.
#pragma once

#include "wire/messages.h"

namespace cloche::guest {

// Throws an Error that has the errno.
void act_on_path(const wire::ActOnPath& message);

}  // namespace cloche::guest
