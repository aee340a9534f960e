#include "guest/exec/login.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "guest/exec/environment.h"
#include "guest/exec/process.h"
#include "wire/pattern.h"

namespace cloche::guest {
namespace {

constexpr int kCannotWrite = 255;

// Returns 0, kCannotWrite or an errno. Only an attempt tells: root may "write" even in /proc.
int try_folder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (chdir(folder.c_str()) < 0) return error ? error.value() : errno;
  std::string name = ".cloche-XXXXXX";
  if (mkstemp(name.data()) < 0) return kCannotWrite;
  return unlink(name.c_str()) == 0 ? 0 : errno;
}

// An image's own user and folder, if they do not work. The request may still name others.
wire::Enter& unusable_defaults() {
  static wire::Enter defaults;
  return defaults;
}

}  // namespace

Login& login() {
  static Login current;
  return current;
}

void log_in(const wire::Enter& message) {
  const wire::Enter defaults = std::exchange(unusable_defaults(), {});
  Login& now = login();
  const Login before = now;
  const std::string& user = message.user.empty() ? defaults.user : message.user;
  if (now.has_root && !user.empty()) now.account = find_account(user);
  for (const std::string& folder : {defaults.cwd, message.cwd})
    now.cwd = wire::in_guest(folder, {now.cwd, now.account.home});
  if (now == before) return;
  int status = 0;
  waitpid(spawn([&] { return try_folder(now.cwd); }).pid, &status, 0);
  const int outcome = WEXITSTATUS(status);
  now.can_write_cwd = outcome == 0;
  if (outcome == 0 || outcome == kCannotWrite) return;
  fail(Fault::InvalidRequest, "cannot enter ", quote(now.cwd), " as ", now.account.name, ": ",
       describe_errno(outcome), "; choose another cwd",
       now.has_root ? " or user" : ", or set root");
}

void log_in_with_root() {
  const auto setting = [](const char* name) {
    return std::string(trim(read_file_if_any(fs::path("/etc/cloche") / name)));
  };
  login().has_root = true;
  const std::string user = setting("user");
  const wire::Enter defaults{.user = user.empty() ? "root" : user, .cwd = setting("cwd")};
  try {
    log_in(defaults);
  } catch (const Error& error) {
    if (error.fault() != Fault::InvalidRequest) throw;
    log_in({.user = "0", .cwd = std::string(wire::kHome)});
    unusable_defaults() = defaults;
  }
  for (const std::string& entry : image_environment()) {
    if (entry.starts_with("HOME=/")) login().account.home = entry.substr(entry.find('/'));
  }
}

void assume_account(const std::string& user) {
  Login& now = login();
  if (now.has_root) keep_docker_capabilities();
  if (now.has_root && !user.empty()) {
    now.account = find_account(user);
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) std::ignore = fchown(fd, now.account.uid, -1);
  }
  change_ids(now.account);
}

}  // namespace cloche::guest
