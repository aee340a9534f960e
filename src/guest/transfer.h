// Jobs that carry files in and out. They run as the user, so they reach only what the code could.
#pragma once

#include <memory>

#include "guest/job.h"

namespace cloche::guest {

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Unpack& order);
std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Pack& order);

}  // namespace cloche::guest
