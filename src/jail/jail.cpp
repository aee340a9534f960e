#include "jail/jail.h"

#include <linux/landlock.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/process_status.h"
#include "base/scope_exit.h"
#include "jail/apparmor.h"

namespace cloche::jail {
namespace {

std::vector<uint32_t> identity_of(const std::string& user) {
  if (geteuid() != 0) return {};
  const auto number = parse_number<uint32_t>(user);
  const passwd* entry = number ? getpwuid(*number) : getpwnam(user.c_str());
  if (entry == nullptr) make_pipe();  // It throws if the cause is a lack of descriptors.
  if (entry == nullptr && !number) {
    fail(Fault::InvalidConfig, "vmm_user ", quote(user), " does not exist; name a user that does");
  }
  std::vector identity = {entry != nullptr ? entry->pw_uid : number.value_or(0),
                          entry != nullptr ? entry->pw_gid : number.value_or(0)};
  if (identity[0] == 0 || identity[1] == 0 || identity[0] == UINT32_MAX) {
    fail(Fault::InvalidConfig, "vmm_user ", quote(user),
         " is privileged; name one that nothing else runs as");
  }
  return identity;
}

bool kernel_has_landlock() {
  return syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;
}

// The pid, in our namespace, of whoever wrote a byte to `socket`; 0 if all writers have gone.
pid_t writer_of_byte(int socket) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  ucred sender{};
  if (recvmsg(socket, &message, 0) == 1 && message.msg_controllen > 0) {
    std::memcpy(&sender, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(sender));
  }
  return sender.pid;
}

}  // namespace

int JailSpec::pass(int fd) {
  fds_.push_back(fd);
  return kFirstGranted + static_cast<int>(fds_.size()) - 1;
}

std::string JailSpec::pass_readable(int fd) {
  return path_of(plan.readable_fds.emplace_back(pass(fd)));
}

std::string JailSpec::pass_writable(int fd) {
  return path_of(plan.writable_fds.emplace_back(pass(fd)));
}

Jail::Jail(int helper, const std::string& user)
    : helper_(helper),
      identity_(identity_of(user)),
      bubblewrap_(find_program("bwrap")),
      cgroups_(Cgroups::find()) {
  isolation_.layers = {IsolationLayer::Namespaces, IsolationLayer::Seccomp,
                       IsolationLayer::Unprivileged};
  if (!bubblewrap_) {
    give_up_namespaces("bubblewrap is not installed", "run `sudo apt-get install bubblewrap`");
  }
  if (cgroups_) {
    isolation_.layers.push_back(IsolationLayer::Cgroup);
  } else {
    isolation_.missing.push_back({IsolationLayer::Cgroup,
                                  "this process may not make cgroups beneath its own",
                                  cat("start it with `systemd-run ", is_root() ? "" : "--user ",
                                      "--scope -p Delegate=yes cloche ...`")});
  }
  if (kernel_has_landlock()) {
    isolation_.layers.push_back(IsolationLayer::Lsm);
  } else {
    isolation_.missing.push_back({IsolationLayer::Lsm, "the kernel does not offer Landlock",
                                  "boot Linux 5.13 or later with landlock in its lsm= list"});
  }
}

// Only a trial is reliable: sysctls, AppArmor and container runtimes each refuse in their own way.
Task<> Jail::probe_namespaces() {
  if (is_probed_) co_return;
  try {
    co_await start(JailSpec());
  } catch (const Error& error) {
    // Bubblewrap's errors start with its name. Only those are a reason to give up namespaces.
    const std::string_view message = error.what();
    const size_t complaint = message.find("bwrap: ");
    if (complaint == std::string_view::npos || is_probed_) throw;
    give_up_namespaces(cat("user namespaces do not work here (", message.substr(complaint), ')'),
                       apparmor_remedy().value_or(
                           "allow unprivileged user namespaces (docs/isolation.md says how)"));
  }
  is_probed_ = true;
}

void Jail::give_up_namespaces(std::string cause, std::string remedy) {
  if (std::erase(isolation_.layers, IsolationLayer::Namespaces) == 0) return;
  isolation_.missing.push_back({IsolationLayer::Namespaces, std::move(cause), std::move(remedy)});
  bubblewrap_.reset();
}

std::vector<std::string> Jail::wrapper(const ConfinePlan& plan) const {
  if (!bubblewrap_) return {};
  std::vector<std::string> argv = {*bubblewrap_, "--unshare-all", "--unshare-user",
                                   "--hostname", "cloche",        "--die-with-parent",
                                   "--as-pid-1", "--proc",        "/proc"};
  for (const auto& path : plan.readable_paths) argv.insert(argv.end(), {"--ro-bind", path, path});
  for (const auto& path : plan.devices) argv.insert(argv.end(), {"--dev-bind", path, path});
  if (!plan.socket_folder.empty()) argv.insert(argv.end(), {"--tmpfs", plan.socket_folder});
  argv.insert(argv.end(), {"--remount-ro", "/", "--chdir", "/"});
  return argv;
}

Task<JailedProcess> Jail::start(JailSpec spec) const {
  if (!spec.plan.socket_folder.empty() && !bubblewrap_)
    fail(Fault::IsolationUnavailable, "this VMM needs namespaces; see `cloche doctor`");
  Plan plan;
  plan.confine = spec.plan;
  plan.confine.landlock = isolation_.has(IsolationLayer::Lsm);
  std::erase_if(plan.confine.readable_paths, [](const auto& path) { return !fs::exists(path); });
  plan.guard.argv = wrapper(plan.confine);
  plan.guard.argv.insert(plan.guard.argv.end(), {path_of(kHelperFd), "confine"});
  plan.guard.identity = identity_;
  if (is_root()) std::ranges::copy(spec.groups, std::back_inserter(plan.guard.identity));
  plan.guard.cgroups = cgroups_for(spec.limits);
  JailedProcess jailed = co_await launch([&] { return spawn(std::move(plan), spec.fds()); });
  is_probed_ = true;
  co_return jailed;
}

Task<JailedProcess> Jail::start(std::function<ContainerSpec()> describe) const {
  co_return co_await launch([&] { return spawn(describe()); });
}

JailedProcess Jail::spawn(ContainerSpec spec) const {
  Plan plan;
  plan.guard.argv = {path_of(kHelperFd), "container"};
  plan.container = std::move(spec.plan);
  plan.container.identity = identity_;
  plan.container.input = spec.pass(spec.channel);
  if (spec.is_suspended_when_idle) plan.guard.wake_fd = plan.container.input;
  plan.guard.memory_alarm = spec.memory_alarm;
  if (cgroups_) {
    if (plan.container.daemon.is_daemon) {
      cgroups_->plan_for_daemon(spec.limits, plan.guard);
    } else {
      plan.guard.cgroups = cgroups_->plan(spec.limits);
    }
    const Cgroup made = cgroups_->made_by(plan.guard);
    if (MemoryAlarmPlan& alarm = plan.guard.memory_alarm; alarm.is_enabled) {
      const uint64_t limit = spec.limits.memory_bytes;
      alarm.stat_file = made.memory_statistics();
      alarm.with_burst = made.plan_for_memory(limit + alarm.burst_bytes, true);
      alarm.without_burst = made.plan_for_memory(limit, false);
    }
    if (!spec.cpu_usage_path.empty() && !made.cpu_usage().empty())
      plan.container.mounts.push_back({spec.cpu_usage_path, "", made.cpu_usage()});
    if (spec.oom_path.empty()) {
      plan.guard.oom_events = made.oom_events();
    } else {
      plan.container.mounts.push_back({spec.oom_path, "", made.oom_events()});
    }
  }
  const bool has_daemon = plan.guard.has_daemon = plan.container.daemon.is_daemon;
  JailedProcess jailed = spawn(std::move(plan), std::move(spec.fds));
  jailed.has_daemon_ = has_daemon;
  jailed.is_suspended_when_idle_ = spec.is_suspended_when_idle;
  jailed.is_container_ = true;
  return jailed;
}

Task<std::optional<std::string>> Jail::exec_in(const JailedProcess& container,
                                               ContainerCommand command) const {
  container.process_->keep_awake(true);
  const ScopeExit leave([&] { container.process_->keep_awake(false); });
  Plan plan;
  plan.guard.argv = {path_of(kHelperFd), "exec"};
  plan.exec = {identity_, kFirstGranted, command.folder, command.target, std::move(command.argv)};
  Pipe output = make_pipe();
  set_nonblocking(output.read.get());
  const Descriptors fds{.output = output.write.get(), .granted = {container.pidfd_.get()}};
  Guarded process(helper_, std::move(plan), fds, {});
  co_await until_ready(process.pidfd(), POLLIN);
  const int code = process.stop();
  if (code == 0) co_return std::nullopt;
  const std::string output_text = read_some(output.read.get()).value_or("");
  co_return output_text.empty() ? cat("exit code ", code)
                                : printable(split(trim(output_text), '\n')[0]);
}

JailedProcess Jail::spawn(Plan plan, std::vector<int> fds) const {
  JailedProcess jailed;
  if (cgroups_) {
    jailed.cgroup_ = cgroups_->made_by(plan.guard);
    plan.guard.teardown_cgroups = {jailed.cgroup_->plan_for(Priority::Admitted)};
  }
  Pipe output = make_pipe();
  set_nonblocking(output.read.get());
  jailed.output_ = std::move(output.read);
  SocketPair ready = make_socket_pair();
  const int on = 1;
  check(setsockopt(ready.ours.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)), "set up a socket");
  const Descriptors given{output.write.get(), ready.theirs.get(), std::move(fds)};
  jailed.process_ =
      std::make_unique<Guarded>(helper_, std::move(plan), given, std::vector<std::string>());
  jailed.ready_ = std::move(ready.ours);
  return jailed;
}

Task<JailedProcess> Jail::launch(std::function<JailedProcess()> spawn) {
  JailedProcess jailed;
  bool has_answered = false;
  co_await off_thread([&] {
    jailed = spawn();
    // Most jails are ready within this time, which spares the event loop a wake-up.
    has_answered = is_ready(jailed.ready_.get(), POLLIN, 30ms);
  });
  const Fd ready = std::move(jailed.ready_);
  if (!has_answered) has_answered = co_await within(60s, until_ready(ready.get(), POLLIN));
  if (has_answered) {
    jailed.pid_ = writer_of_byte(ready.get());
    jailed.pidfd_ = Fd(static_cast<int>(syscall(SYS_pidfd_open, jailed.pid_, 0)));
  }
  if (jailed.pid_ != 0) co_return jailed;
  co_await within(1s, jailed.until_ended());
  const int code = jailed.stop();
  const std::string output_text = jailed.output();
  fail(Fault::IsolationUnavailable, "the jail did not start: ",
       output_text.empty() ? cat("exit code ", code) : printable(trim(output_text)));
}

}  // namespace cloche::jail
