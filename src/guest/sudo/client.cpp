// The program `sudo`, with the options of the real one that scripts use.
#include <getopt.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>

#include "base/codec.h"
#include "base/descriptors.h"
#include "base/process.h"
#include "guest/exec/account.h"
#include "guest/net/client_settings.h"
#include "guest/sudo/request.h"

namespace cloche::guest::sudo {
namespace {

constexpr const char* kUsage =
    "usage: sudo [-AEHnSk] [-u USER] [-g GROUP] [-D FOLDER] [-i | -s] [NAME=VALUE...] [COMMAND...]";
constexpr auto kLongOptions =
    std::to_array<option>({{"user", required_argument, nullptr, 'u'},
                           {"group", required_argument, nullptr, 'g'},
                           {"chdir", required_argument, nullptr, 'D'},
                           {"prompt", required_argument, nullptr, 'p'},
                           {"preserve-env", optional_argument, nullptr, 'E'},
                           {"login", no_argument, nullptr, 'i'},
                           {"shell", no_argument, nullptr, 's'},
                           {"set-home", no_argument, nullptr, 'H'},
                           {"non-interactive", no_argument, nullptr, 'n'},
                           {"stdin", no_argument, nullptr, 'S'},
                           {"validate", no_argument, nullptr, 'v'},
                           {"list", no_argument, nullptr, 'l'},
                           {"help", no_argument, nullptr, 'h'},
                           {"version", no_argument, nullptr, 'V'},
                           {}});
constexpr std::string_view kAlwaysKept = ",TERM,COLORTERM,TZ,LANG,LANGUAGE,LC_ALL,LC_CTYPE,";

struct Options {
  Request request;
  std::string group, kept = cat(kAlwaysKept, kAuthorityVariables, ',');
  bool keeps_all = false, sets_home = false, needs_no_command = false;
  std::string notice;
};

// The options that are about passwords change nothing, as under NOPASSWD.
void apply(int letter, const std::string& value, Options& options) {
  switch (letter) {
    case 'u': options.request.user = value.substr(value.starts_with('#') ? 1 : 0); break;
    case 'g': options.group = ':' + value.substr(value.starts_with('#') ? 1 : 0); break;
    case 'D': options.request.cwd = fs::absolute(value); break;
    case 'E':
      options.keeps_all = options.keeps_all || value.empty();
      options.kept += value + ',';
      break;
    case 'H': options.sets_home = true; break;
    case 'i': options.request.shell = Shell::Login; break;
    case 's': options.request.shell = Shell::Plain; break;
    case 'l': options.notice = "(ALL : ALL) NOPASSWD: ALL\n"; break;
    case 'h': options.notice = cat(kUsage, '\n'); break;
    case 'V': options.notice = "Cloche's sudo\n"; break;
    case 'k':
    case 'K':
    case 'v': options.needs_no_command = true; break;
    case '?': fail(Fault::InvalidRequest, kUsage);
    default: break;
  }
}

void add_environment(Options& options) {
  auto& env = options.request.env;
  for (const std::string& entry : own_environment()) {
    const std::string name = entry.substr(0, entry.find('='));
    const bool is_replaced = name == "USER" || name == "LOGNAME" || name == "PATH" ||
                             (name == "HOME" && options.sets_home);
    if (options.kept.find(cat(',', name, ',')) != std::string::npos ||
        (options.keeps_all && !is_replaced))
      env.push_back(entry);
  }
  env.insert(env.end(), {"SUDO_USER=" + find_account(cat(getuid())).name,
                         cat("SUDO_UID=", getuid()), cat("SUDO_GID=", getgid())});
}

Options parse(const std::vector<std::string>& arguments) {
  Options options;
  const auto words = c_strings(arguments);
  const auto next = [&] {
    return getopt_long(static_cast<int>(arguments.size()), words.data(), "+u:g:D:p:AEHKSVhikslnv",
                       kLongOptions.data(), nullptr);
  };
  for (int letter = next(); letter != -1; letter = next())
    apply(letter, optarg != nullptr ? optarg : "", options);
  add_environment(options);
  Request& request = options.request;
  for (auto word = arguments.begin() + optind; word != arguments.end(); ++word) {
    const bool is_variable = request.argv.empty() && word->find('=') < word->find('/');
    (is_variable ? request.env : request.argv).push_back(*word);
  }
  request.user += options.group;
  std::error_code gone;
  if (request.cwd.empty() && request.shell != Shell::Login) request.cwd = fs::current_path(gone);
  request.umask = umask(0);
  return options;
}

Fd connect_to_agent() {
  Fd agent(check(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string_view(kSocket).copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (connect(agent.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0)
    return agent;
  if (errno == EACCES) fail(Fault::Forbidden, "only root and `user` may use sudo");
  fail_system(errno, "reach the sandbox's agent");
}

void send_request(int agent, const Request& request) {
  write_all(agent, "?", "to the agent");
  check(send_descriptors(agent, std::array{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}),
        "write to the agent");
  write_all(agent, encode(encode(request)), "to the agent");
}

// Passes signals on until the command has ended.
int await_exit(int agent, int signals) {
  while (true) {
    std::array<pollfd, 2> events = {{{agent, POLLIN, 0}, {signals, POLLIN, 0}}};
    poll(events.data(), events.size(), -1);
    if (unsigned char code = 0; events[0].revents != 0) {
      if (read(agent, &code, 1) == 1) return code;
      fail(Fault::Busy, "the command was killed, or the sandbox is at max_processes");
    }
    signalfd_siginfo caught{};
    if (read(signals, &caught, sizeof(caught)) > 0 && caught.ssi_signo != SIGPIPE)
      std::ignore = write(agent, &caught.ssi_signo, 1);
  }
}

}  // namespace

int run_client(const std::vector<std::string>& arguments) {
  try {
    const Options options = parse(arguments);
    const Request& request = options.request;
    sigset_t passed;
    sigemptyset(&passed);
    for (const int number :
         {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGPIPE}) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      if (action.sa_handler != SIG_IGN) sigaddset(&passed, number);  // As under nohup.
    }
    sigprocmask(SIG_BLOCK, &passed, nullptr);
    const Fd agent = connect_to_agent();
    write_all(STDOUT_FILENO, options.notice, "to stdout");
    if (!options.notice.empty()) return 0;
    if (request.argv.empty() && request.shell == Shell::None) {
      if (options.needs_no_command) return 0;
      fail(Fault::InvalidRequest, kUsage);
    }
    send_request(agent.get(), request);
    const Fd signals(check(signalfd(-1, &passed, SFD_NONBLOCK), "watch for signals"));
    return await_exit(agent.get(), signals.get());
  } catch (const Error& error) {
    dprintf(STDERR_FILENO, "sudo: %s\n", std::string(error.cause()).c_str());
    return 1;
  }
}

}  // namespace cloche::guest::sudo
