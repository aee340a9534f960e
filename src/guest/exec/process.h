// A child of the agent that runs as the code's user, in its folder, on three pipes or a terminal.
#pragma once

#include <sys/resource.h>

#include <functional>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "wire/messages.h"

namespace cloche::guest {

struct WaitResult {
  pid_t pid = 0;
  int status = 0;  // As from wait.
  rusage usage{};
};

struct Process {
  pid_t pid = 0;
  Fd in, out, err;  // Our ends, non-blocking.
};

// The pipes for a process that is about to start.
struct StandardPipes {
  StandardPipes();
  Process give_to(pid_t pid) {
    return {pid, std::move(in.write), std::move(out.read), std::move(err.read)};
  }

  Pipe in = make_pipe(), out = make_pipe(), err = make_pipe();
};

struct SpawnOptions {
  std::function<void()> confine;  // Called in the child, while it has the agent's privileges.
  std::string user;               // Empty for the one who runs the code.
};

// Forks, gives up the agent's privileges, and exits with what `body` returns. The child gets
// `extra_fds` as descriptors 3 and up.
Process spawn(const std::function<int()>& body, const SpawnOptions& options = {},
              const std::vector<int>& extra_fds = {});

// As `spawn`, on the descriptors `stdio`, which the caller still has. Returns the child's id.
pid_t spawn_on(const std::vector<int>& stdio, const std::function<int()>& body,
               const SpawnOptions& options);

// For a child of `spawn`: executes a program with the base environment plus `env`. Returns only on
// failure, with the exit code that a shell would give. With DefaultPath, the program is looked up
// before `env` can change PATH.
enum class Search : uint8_t { DefaultPath, GivenPath };
int execute(const std::vector<std::string>& argv, const std::vector<std::string>& env,
            Search search = Search::DefaultPath);
// Throws InvalidRequest.
void enter_folder(const std::string& folder);

// Gives a file to the one who runs the code.
void give_to_user(const Fd& file);
// Makes or empties a file, and gives it to that user.
Fd write_as_user(const fs::path& path, std::string_view bytes);

// Reaps a child that has ended: by default any, orphans included. Also reports a stopped child.
std::optional<WaitResult> reap(pid_t pid = -1);

}  // namespace cloche::guest
