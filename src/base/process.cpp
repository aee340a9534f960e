#include "base/process.h"

#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/error.h"

namespace cloche {

Child::Child(const Command& command, int program) {
  // Every source is first lifted above the targets, so that no move overwrites a later source.
  std::vector<int> sources = command.fds;
  if (sources.size() < 3) sources.resize(3, -1);
  if (program >= 0) sources.push_back(program);
  const int count = static_cast<int>(sources.size());
  const Fd null = open_file("/dev/null", O_RDWR);
  std::vector<Fd> lifted;
  lifted.reserve(count);
  for (const int fd : sources) {
    lifted.emplace_back(
        check(fcntl(fd < 0 ? null.get() : fd, F_DUPFD_CLOEXEC, count), "start a program"));
  }
  const std::string path = program >= 0 ? path_of(count - 1) : command.argv.at(0);
  const auto argv = c_strings(command.argv);
  const auto env = c_strings(command.env);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int n = 0; n < count; ++n) posix_spawn_file_actions_adddup2(&actions, lifted[n].get(), n);
  posix_spawn_file_actions_addclosefrom_np(&actions, count);

  // The child gets a session of its own, so that the terminal's Ctrl-C reaches only its owner.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const int error =
      posix_spawn(&pid_, path.c_str(), &actions, &attributes, argv.data(), env.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_system(error, cat("start ", quote(command.argv[0])));
  lifted.clear();  // Makes room for the pidfd even when descriptors are scarce.
  pidfd_ = open_pidfd(pid_);
}

Child::~Child() {
  if (!status_) kill(pid_, SIGKILL);  // Safe: the pid stays ours until it is reaped.
  wait();
}

int Child::wait() {
  if (!status_) {
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    status_ = exit_code_of(status);
  }
  return *status_;
}

std::optional<fs::path> find_program(const std::string& name) {
  const auto is_program = [](const fs::path& path) {
    return access(path.c_str(), X_OK) == 0 && !fs::is_directory(path);
  };
  if (name.find('/') != std::string::npos) {
    return is_program(name) ? std::optional(fs::absolute(name)) : std::nullopt;
  }
  const char* path = std::getenv("PATH");
  const std::string folders = cat(path != nullptr ? path : "/usr/bin:/bin", ":/usr/sbin:/sbin");
  for (const auto folder : split(folders, ':')) {
    fs::path candidate = fs::path(folder) / name;
    if (candidate.is_absolute() && is_program(candidate)) return candidate;
  }
  return std::nullopt;
}

fs::path require_program(const std::string& name, std::string_view package) {
  if (auto path = find_program(name)) return *path;
  throw MissingProgram(name, std::string(package));
}

std::vector<std::string> own_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

int exit_code_of(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Fd open_pidfd(pid_t pid) {
  return Fd(static_cast<int>(check(syscall(SYS_pidfd_open, pid, 0), "watch a child process")));
}

}  // namespace cloche
