// Jobs that carry files in and out. They run as the user, so they reach only what the code could.
#pragma once

#include <memory>

#include "guest/job.h"

namespace cloche::guest {

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Unpack& order);
// `own_files` hold the code itself. They are packed only if a pattern names one outright.
std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Pack& order,
                                    const std::vector<std::string>& own_files);

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::List& order);

}  // namespace cloche::guest
