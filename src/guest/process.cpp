#include "guest/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "base/process.h"
#include "guest/dialect.h"
#include "guest/platform/platform.h"

namespace cloche::guest {
namespace {

void become_user() {
  check(setsid(), "start a session");
  platform().become_user();
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  fs::current_path(wire::kHome);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

Process spawn(const std::function<int()>& body, const std::function<void()>& confine,
              const std::vector<int>& more) {
  base_environment();  // Once, and not in each child.
  Pipe in = make_pipe();
  Pipe out = make_pipe();
  Pipe err = make_pipe();
  for (const Fd* ours : {&in.write, &out.read, &err.read}) {
    set_nonblocking(ours->get());
    // Opening /dev/stdout and the like checks who owns the pipe.
    check(fchown(ours->get(), kUser, kUser), "hand over a pipe");
  }
  const pid_t pid = check(fork(), "start a process");
  if (pid > 0) return {pid, std::move(in.write), std::move(out.read), std::move(err.read)};

  try {
    if (confine) confine();
    // The agent's own descriptors fill the low numbers, so no move overwrites a later source.
    int next = 0;
    for (const int fd : {in.read.get(), out.write.get(), err.write.get()}) dup2(fd, next++);
    for (const int fd : more) dup2(fd, next++);
    closefrom(next);
    become_user();
    _exit(body());
  } catch (const std::exception& error) {
    dprintf(STDERR_FILENO, "%s\n", error.what());
    _exit(1);
  }
}

int execute(const std::vector<std::string>& argv, const std::vector<std::string>& env,
            Search search) {
  const auto set_all = [](const std::vector<std::string>& entries) {
    for (char* entry : c_strings(entries)) {
      if (entry != nullptr) putenv(entry);
    }
  };
  clearenv();
  set_all(base_environment());
  const std::string program =
      search == Search::UsualPath ? find_program(argv[0]).value_or(argv[0]).native() : argv[0];
  set_all(env);
  execvp(program.c_str(), c_strings(argv).data());
  const int error = errno;
  const bool is_lacking = error == ENOENT && argv[0].find('/') == std::string::npos;
  const std::string reason = is_lacking ? "the image does not have it" : describe_errno(error);
  write_all(STDERR_FILENO, cat("cloche: cannot run ", argv[0], ": ", reason, '\n'), "an error");
  return error == ENOENT ? 127 : 126;
}

Fd write_as_user(const fs::path& path, std::string_view bytes) {
  Fd file = open_file(path, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW);
  check(fchown(file.get(), kUser, kUser), "hand over ", path);
  write_all(file.get(), bytes, path.native());
  return file;
}

std::optional<Death> reap(pid_t pid) {
  Death death;
  death.pid = wait4(pid, &death.status, WNOHANG | WUNTRACED, &death.usage);
  return death.pid > 0 ? std::optional(death) : std::nullopt;
}

}  // namespace cloche::guest
