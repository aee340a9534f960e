// The process that runs one command for `sudo`. The agent itself reads nothing of the request.
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/codec.h"
#include "base/process.h"
#include "guest/exec/language_profile.h"
#include "guest/exec/login.h"
#include "guest/exec/process.h"
#include "guest/platform/platform.h"
#include "guest/sudo/envelope.h"
#include "guest/sudo/request.h"

namespace cloche::guest::sudo {
namespace {

// Makes the caller's stdin, stdout and stderr this process's own.
void take_descriptors(int caller) {
  Envelope envelope;
  check(recvmsg(caller, &envelope.header, MSG_CMSG_CLOEXEC), "read a request");
  const auto* stdio = envelope.find<Envelope::Stdio>(SCM_RIGHTS);
  if (stdio == nullptr) fail(Fault::InvalidRequest, "the request has no descriptors");
  int next = 0;
  for (const int fd : *stdio) dup2(Fd(fd).get(), next++);
}

// As the real sudo does, it leaves variables for the shell to expand.
std::string as_shell_command(const std::vector<std::string>& argv) {
  std::string command;
  for (const std::string& word : argv) {
    for (const char c : word) {
      const bool is_plain = is_made_of({&c, 1}, "_-$");
      command += c == '\n' ? "'\n'" : cat(is_plain ? "" : "\\", c);
    }
    command += word.empty() ? "'' " : " ";
  }
  return command;
}

int run_command(Request request) {
  const Account& account = login().account = find_account(request.user);
  change_ids(account);
  umask(request.umask | 022U);
  if (request.shell != Shell::None) {
    std::vector<std::string> argv = {account.shell.empty() ? "sh" : account.shell};
    if (request.shell == Shell::Login) argv.emplace_back("-l");
    if (!request.argv.empty()) argv.insert(argv.end(), {"-c", as_shell_command(request.argv)});
    request.argv = std::move(argv);
  }
  if (request.cwd.empty()) std::ignore = chdir(account.home.c_str());
  return execute(request.argv, request.env, Search::GivenPath);
}

// Passes the caller's signals on until the command has ended. If the caller dies, it runs on.
int follow(pid_t command, int caller, int exits) {
  int status = 0;
  while (waitpid(command, &status, WNOHANG) == 0) {
    std::array<pollfd, 2> events = {{{exits, POLLIN, 0}, {caller, POLLIN, 0}}};
    poll(events.data(), events.size(), -1);
    if (events[0].revents != 0) read_some(exits);
    if (unsigned char number = 0; events[1].revents != 0) {
      if (read(caller, &number, 1) != 1) caller = -1;
      if (kill(-command, number) < 0) kill(command, number);
    }
  }
  return exit_code_of(status);
}

}  // namespace

int serve_request() {
  const Fd caller(check(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "take a connection"));
  take_descriptors(caller.get());
  const auto size = decode<uint32_t>(read_all(caller.get(), sizeof(uint32_t)));
  auto request = decode<Request>(read_all(caller.get(), size));

  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, SIGINT);  // An interrupted cell's processes all get one.
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  const Fd exits(check(signalfd(-1, &signals, SFD_CLOEXEC), "watch a command"));
  const pid_t command = check(fork(), "start a process");
  if (command == 0) {
    platform().start_session();
    sigprocmask(SIG_UNBLOCK, &signals, nullptr);
    // Root enters the folder, since with the real sudo any user inherits it.
    if (!request.cwd.empty()) check(chdir(request.cwd.c_str()), "enter ", request.cwd);
    return run_command(std::move(request));
  }
  const auto code = static_cast<char>(follow(command, caller.get(), exits.get()));
  return send(caller.get(), &code, 1, MSG_NOSIGNAL) == 1 ? 0 : 1;
}

}  // namespace cloche::guest::sudo
