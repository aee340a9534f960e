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

// It visits at most `left` processes, however fast they come.
Duration cpu_of_family(pid_t head, int& left) {  // NOLINT(misc-no-recursion)
  const auto status = --left >= 0 ? ProcessStatus::of(head) : std::nullopt;
  if (!status) return {};
  Duration sum = status->cpu();
  for (const pid_t child : children_of(head)) sum += cpu_of_family(child, left);
  return sum;
}

// On a busy host, the SIGCONT of a thaw may not have been delivered yet.
bool is_killed_or_stopped(pid_t pid, bool may_be_stopped) {
  const std::string status = read_if_present(cat("/proc/", pid, "/status"));
  const uint64_t pending =
      std::strtoull(std::string(field(status, "ShdPnd:")).c_str(), nullptr, 16);
  const auto bit = [](int signal) { return uint64_t{1} << static_cast<unsigned>(signal - 1); };
  const uint64_t harmless = bit(SIGCONT) | bit(SIGCHLD) | (may_be_stopped ? bit(SIGSTOP) : 0);
  const std::string_view state = field(status, "State:").substr(0, 1);
  return state.find_first_of(may_be_stopped ? "ZX" : "TZX") != std::string_view::npos ||
         (pending & ~harmless) != 0;
}

}  // namespace

int Cell::pass(int fd) {
  fds_.push_back(fd);
  return kFirstGranted + static_cast<int>(fds_.size()) - 1;
}

std::string Cell::pass_readable(int fd) {
  return path_of(plan.readable_fds.emplace_back(pass(fd)));
}

std::string Cell::pass_writable(int fd) {
  return path_of(plan.writable_fds.emplace_back(pass(fd)));
}

HostUsage Inmate::usage() const {
  if (!is_family_)
    return {cpu_time_of(pid_),
            numeric_field(read_if_present(cat("/proc/", pid_, "/status")), "VmHWM:")};
  const auto cpu = cgroup_ ? cgroup_->cpu_time() : std::nullopt;
  int most_processes = 512;
  return {cpu ? *cpu : cpu_of_family(pid_, most_processes),
          cgroup_ ? cgroup_->memory_peak_kb() : 0};
}

uint64_t Inmate::memory_kb() const {
  if (is_family_) return cgroup_ ? cgroup_->memory_kb() : 0;
  const std::string status = read_if_present(cat("/proc/", pid_, "/status"));
  return numeric_field(status, "RssAnon:") + numeric_field(status, "RssShmem:");
}

Duration Inmate::code_cpu() const {
  Duration cpu = usage().cpu;
  if (!has_daemon_) return cpu;
  for (const pid_t daemon : children_of(pid_)) cpu -= cpu_time_of(daemon);
  return cpu;
}

// Code that has very many threads is taken to be at work, as it would take long to ask them all.
bool Inmate::is_runnable() const {
  constexpr size_t kMostThreads = 128;
  if (is_family_ && !cgroup_) return true;
  const auto threads = is_family_ ? cgroup_->threads() : threads_of(pid_);
  return threads.size() > kMostThreads || std::ranges::any_of(threads, cloche::is_runnable);
}

void Inmate::set_priority(Priority priority) {
  if (priority != priority_ && cgroup_ && cgroup_->set_priority(priority)) priority_ = priority;
}

fs::path Inmate::reach(const fs::path& path) const { return cat("/proc/", pid_, "/root", path); }

Task<> Inmate::end() {
  process_->release();
  return until_ended();
}

// If it fails, the program has gone.
void Inmate::set_frozen(bool frozen) {
  if (is_family_) return set_priority(frozen ? Priority::Background : Priority::Admitted);
  syscall(SYS_pidfd_send_signal, pidfd_.get(), frozen ? SIGSTOP : SIGCONT, nullptr, 0);
}

// The children of a daemon's PID 1 are the daemons.
bool Inmate::is_stricken() const {
  if (is_killed_or_stopped(pid_, false)) return true;
  if (!has_daemon_) return false;
  const auto daemons = children_of(pid_);
  return daemons.empty() || std::ranges::any_of(daemons, [this](pid_t daemon) {
           return is_killed_or_stopped(daemon, is_suspended_when_idle_);
         });
}

Jail::Jail(int helper, const std::string& user)
    : helper_(helper),
      identity_(identity_of(user)),
      bubblewrap_(find_program("bwrap")),
      cgroups_(Cgroups::find()) {
  isolation_.layers = {Layer::Namespaces, Layer::Seccomp, Layer::Unprivileged};
  if (!bubblewrap_) {
    give_up_namespaces("bubblewrap is not installed", "run `sudo apt-get install bubblewrap`");
  }
  if (cgroups_) {
    isolation_.layers.push_back(Layer::Cgroup);
  } else {
    isolation_.missing.push_back({Layer::Cgroup,
                                  "this process may not make cgroups beneath its own",
                                  cat("start it with `systemd-run ", is_root() ? "" : "--user ",
                                      "--scope -p Delegate=yes cloche ...`")});
  }
  if (kernel_has_landlock()) {
    isolation_.layers.push_back(Layer::Lsm);
  } else {
    isolation_.missing.push_back({Layer::Lsm, "the kernel does not offer Landlock",
                                  "boot Linux 5.13 or later with landlock in its lsm= list"});
  }
}

// Only a trial tells: sysctls, AppArmor and container runtimes each refuse in their own way.
Task<> Jail::settle() {
  if (settled_) co_return;
  try {
    co_await start(Cell());
  } catch (const Error& error) {
    // Bubblewrap names itself in its complaints. Any other failure is no reason to go without it.
    const std::string_view message = error.what();
    const size_t complaint = message.find("bwrap: ");
    if (complaint == std::string_view::npos || settled_) throw;
    give_up_namespaces(cat("user namespaces do not work here (", message.substr(complaint), ')'),
                       apparmor_remedy().value_or(
                           "allow unprivileged user namespaces (docs/security.md says how)"));
  }
  settled_ = true;
}

void Jail::give_up_namespaces(std::string cause, std::string remedy) {
  if (std::erase(isolation_.layers, Layer::Namespaces) == 0) return;
  isolation_.missing.push_back({Layer::Namespaces, std::move(cause), std::move(remedy)});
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

Task<Inmate> Jail::start(Cell cell) const {
  if (!cell.plan.socket_folder.empty() && !bubblewrap_)
    fail(Fault::IsolationUnavailable, "this VMM needs namespaces; see `cloche doctor`");
  Plan plan;
  plan.confine = cell.plan;
  plan.confine.landlock = isolation_.has(Layer::Lsm);
  std::erase_if(plan.confine.readable_paths, [](const auto& path) { return !fs::exists(path); });
  plan.guard.argv = wrapper(plan.confine);
  plan.guard.argv.insert(plan.guard.argv.end(), {path_of(kHelperFd), "confine"});
  plan.guard.identity = identity_;
  if (is_root()) std::ranges::copy(cell.groups, std::back_inserter(plan.guard.identity));
  plan.guard.cgroups = cgroups_for(cell.budget);
  Inmate inmate = co_await launch(std::move(plan), cell.fds());
  settled_ = true;
  co_return inmate;
}

Task<Inmate> Jail::start(Enclosure enclosure) const {
  Plan plan;
  plan.guard.argv = {path_of(kHelperFd), "enclose"};
  plan.enclose = std::move(enclosure.plan);
  plan.enclose.identity = identity_;
  plan.enclose.input = enclosure.pass(enclosure.channel);
  if (enclosure.is_suspended_when_idle) plan.guard.wakening_input = plan.enclose.input;
  plan.guard.memory_alarm = enclosure.memory_alarm;
  if (cgroups_) {
    if (plan.enclose.daemon.is_daemon) {
      cgroups_->plan_for_daemon(enclosure.budget, plan.guard);
    } else {
      plan.guard.cgroups = cgroups_->plan(enclosure.budget);
    }
    const Cgroup made = cgroups_->made_by(plan.guard);
    if (MemoryAlarmPlan& alarm = plan.guard.memory_alarm; alarm.is_wanted) {
      const uint64_t limit = enclosure.budget.memory_bytes;
      alarm.statistics = made.memory_statistics();
      alarm.with_loan = made.plan_for_memory(limit + alarm.loan_bytes, true);
      alarm.without_loan = made.plan_for_memory(limit, false);
    }
    if (!enclosure.cpu_usage_path.empty() && !made.cpu_usage().empty())
      plan.enclose.mounts.push_back({enclosure.cpu_usage_path, "", made.cpu_usage()});
    if (enclosure.oom_path.empty()) {
      plan.guard.oom_events = made.oom_events();
    } else {
      plan.enclose.mounts.push_back({enclosure.oom_path, "", made.oom_events()});
    }
  }
  const bool has_daemon = plan.guard.has_daemon = plan.enclose.daemon.is_daemon;
  Inmate inmate = co_await launch(std::move(plan), std::move(enclosure.fds));
  inmate.has_daemon_ = has_daemon;
  inmate.is_suspended_when_idle_ = enclosure.is_suspended_when_idle;
  inmate.is_family_ = true;
  co_return inmate;
}

Task<std::optional<std::string>> Jail::visit(const Inmate& family, Visit visit) const {
  family.process_->keep_awake(true);
  const ScopeExit leave([&] { family.process_->keep_awake(false); });
  Plan plan;
  plan.guard.argv = {path_of(kHelperFd), "visit"};
  plan.visit = {identity_, kFirstGranted, visit.folder, visit.target, std::move(visit.argv)};
  Pipe output = make_pipe();
  set_nonblocking(output.read.get());
  const Descriptors fds{.output = output.write.get(), .granted = {family.pidfd_.get()}};
  Guarded process(helper_, std::move(plan), fds, {});
  co_await until_ready(process.pidfd(), POLLIN);
  const int code = process.stop();
  if (code == 0) co_return std::nullopt;
  const std::string said = read_some(output.read.get()).value_or("");
  co_return said.empty() ? cat("exit code ", code) : printable(split(trim(said), '\n')[0]);
}

Task<Inmate> Jail::launch(Plan plan, std::vector<int> fds) const {
  Pipe output = make_pipe();
  set_nonblocking(output.read.get());
  SocketPair ready = make_socket_pair();
  const int on = 1;
  check(setsockopt(ready.ours.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)), "set up a socket");
  Inmate inmate;
  inmate.output_ = std::move(output.read);
  if (cgroups_) {
    inmate.cgroup_ = cgroups_->made_by(plan.guard);
    plan.guard.ending_cgroups = {inmate.cgroup_->plan_for(Priority::Admitted)};
  }
  inmate.process_ = std::make_unique<Guarded>(
      helper_, plan, Descriptors{output.write.get(), ready.theirs.get(), std::move(fds)},
      std::vector<std::string>());
  ready.theirs.close();

  const bool spoke = co_await within(60s, until_ready(ready.ours.get(), POLLIN));
  if (spoke) {
    inmate.pid_ = writer_of_byte(ready.ours.get());
    inmate.pidfd_ = Fd(static_cast<int>(syscall(SYS_pidfd_open, inmate.pid_, 0)));
  }
  if (inmate.pid_ != 0) co_return inmate;
  co_await within(1s, inmate.until_ended());
  const int code = inmate.stop();
  const std::string said = inmate.output();
  fail(Fault::IsolationUnavailable,
       "the jail did not start: ", said.empty() ? cat("exit code ", code) : printable(trim(said)));
}

}  // namespace cloche::jail
