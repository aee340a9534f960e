// Joins this process's terminal to one in a session.
#pragma once

#include "cli/executor/client.h"

namespace cloche::cli {

// Starts a command with the fields `request` in the session at `path`, and returns its result.
Task<boost::json::object> run_on_terminal(const Client& client, std::string path,
                                          boost::json::object request);

}  // namespace cloche::cli
