// Jobs that carry files in and out. They run as the user, so they reach only what the code could.
#pragma once

#include <memory>

#include "guest/exec/job.h"

namespace cloche::guest {

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Unpack& message);
// `source_files` hold the code itself. They are packed only if a pattern names them exactly.
std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Pack& message,
                                    const std::vector<std::string>& source_files);

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::List& message);
std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::ActOnPath& message);
std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::PackSystem& message);
std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::SaveFiles& message);
std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::RestoreFiles& message);

// For a child of the agent: returns 0, or else the errno of a failure, which it tells on stderr.
int exit_with_errno(const std::function<void()>& work);

}  // namespace cloche::guest
