#include "guest/exec/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "base/process.h"
#include "guest/exec/environment.h"
#include "guest/exec/login.h"
#include "guest/platform/platform.h"

namespace cloche::guest {
namespace {

void drop_privileges(const std::string& user) {
  platform().start_session();
  fs::current_path("/");  // See guest/files/private_paths.h.
  platform().drop_privileges(user);
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  std::ignore = chdir(login().cwd.c_str());  // The code may have removed it.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

pid_t spawn_on(const std::vector<int>& stdio, const std::function<int()>& body,
               const SpawnOptions& options) {
  base_environment();  // Fills its caches here, so that each child need not.
  const pid_t pid = check(fork(), "start a process");
  if (pid > 0) return pid;

  try {
    if (options.confine) options.confine();
    // The agent's own descriptors fill the low numbers, so no move overwrites a later source.
    int next = 0;
    for (const int fd : stdio) dup2(fd, next++);
    closefrom(next);
    drop_privileges(options.user);
    _exit(body());
  } catch (const std::exception& error) {
    dprintf(STDERR_FILENO, "cloche: %s\n", error.what());
    _exit(wire::kCannotStart);
  }
}

StandardPipes::StandardPipes() {
  for (const Fd* ours : {&in.write, &out.read, &err.read}) {
    set_nonblocking(ours->get());
    give_to_user(*ours);  // Opening /dev/stdout and the like checks who owns the pipe.
  }
}

Process spawn(const std::function<int()>& body, const SpawnOptions& options,
              const std::vector<int>& extra_fds) {
  StandardPipes pipes;
  std::vector<int> stdio = {pipes.in.read.get(), pipes.out.write.get(), pipes.err.write.get()};
  stdio.insert(stdio.end(), extra_fds.begin(), extra_fds.end());
  return pipes.give_to(spawn_on(stdio, body, options));
}

int execute(const std::vector<std::string>& argv, const std::vector<std::string>& env,
            Search search) {
  const auto set_all = [](const std::vector<std::string>& entries) {
    for (char* entry : c_strings(entries)) {
      if (entry != nullptr) putenv(entry);
    }
  };
  clearenv();
  const auto usual = base_environment();
  set_all(usual);
  const std::string program =
      search == Search::DefaultPath ? find_program(argv[0]).value_or(argv[0]).native() : argv[0];
  set_all(env);
  execvp(program.c_str(), c_strings(argv).data());
  const int error = errno;
  const bool is_missing = error == ENOENT && argv[0].find('/') == std::string::npos;
  const std::string reason = is_missing ? "the image does not have it" : describe_errno(error);
  write_all(STDERR_FILENO, cat("cloche: cannot run ", argv[0], ": ", reason, '\n'), "an error");
  return error == ENOENT ? 127 : 126;
}

void enter_folder(const std::string& folder) {
  if (chdir(folder.c_str()) < 0)
    fail(Fault::InvalidRequest, "cannot enter ", folder, ": ", describe_errno(errno));
}

void give_to_user(const Fd& file) {
  check(fchown(file.get(), login().account.uid, login().account.gid), "hand over a file");
}

Fd write_as_user(const fs::path& path, std::string_view bytes) {
  Fd file = open_file(path, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW);
  give_to_user(file);
  write_all(file.get(), bytes, path.native());
  return file;
}

std::optional<WaitResult> reap(pid_t pid) {
  WaitResult result;
  result.pid = wait4(pid, &result.status, WNOHANG | WUNTRACED, &result.usage);
  return result.pid > 0 ? std::optional(result) : std::nullopt;
}

}  // namespace cloche::guest
