// A child of the agent that runs as the user, in the home, on three pipes.
#pragma once

#include <sys/resource.h>

#include <functional>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "wire/messages.h"

namespace cloche::guest {

using wire::kUser;

struct Death {
  pid_t pid = 0;
  int status = 0;  // As from wait.
  rusage usage{};
};

struct Process {
  pid_t pid = 0;
  Fd in, out, err;  // Our ends, non-blocking.
};

// Forks, calls `confine` if there is one, gives up every privilege, and exits with what `body`
// returns. The child gets `more` as descriptors 3 and up.
Process spawn(const std::function<int()>& body, const std::function<void()>& confine = nullptr,
              const std::vector<int>& more = {});

// For such a child: runs a program with the usual variables and `env`. It returns only if that
// fails, with the shell's exit code for the cause. An interpreter is found before `env` can change
// PATH.
enum class Search : uint8_t { UsualPath, GivenPath };
int execute(const std::vector<std::string>& argv, const std::vector<std::string>& env,
            Search search = Search::UsualPath);

// Makes or empties a file, and gives it to the user.
Fd write_as_user(const fs::path& path, std::string_view bytes);

// Reaps a child that has ended: by default any, orphans included. It also tells of one that has
// stopped.
std::optional<Death> reap(pid_t pid = -1);

}  // namespace cloche::guest
