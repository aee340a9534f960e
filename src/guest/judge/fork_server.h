// The agent's side of a Python that forks for each case. runners/python/cloche_cases.py is the
// other.
//
// The agent sends a byte with four descriptors: stdin, stdout, stderr, and a file with the test.
// The server answers with the child's id, and later with its wait status and its peak memory in
// KiB. Each number is 16 characters wide.
#pragma once

#include "guest/exec/process.h"

namespace cloche::guest {

// Blocks until the child exists. Nothing if the server has died.
std::optional<Process> request_fork(int server, std::string_view test);
// Nothing if the server has died.
std::optional<WaitResult> read_fork_result(int server, pid_t pid);

}  // namespace cloche::guest
