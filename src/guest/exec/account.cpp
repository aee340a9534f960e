#include "guest/exec/account.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <memory>

#include "base/error.h"

namespace cloche::guest {
namespace {

// Reads the file itself, since a static program cannot load the system's name services.
template <class Entry, class Visit>
void for_each_entry(const char* path, Entry* (*next)(FILE*), const Visit& visit) {
  const auto close = [](FILE* stream) { (void)fclose(stream); };
  const std::unique_ptr<FILE, decltype(close)> stream(fopen(path, "re"));
  if (!stream) return;
  while (const Entry* entry = next(stream.get())) visit(*entry);
}

// The highest id means "leave it as it is" to the kernel.
std::optional<uint32_t> parse_id(std::string_view text) {
  const auto id = parse_number<uint32_t>(text);
  return id == UINT32_MAX ? std::nullopt : id;
}

Account find_user(const std::string& user) {
  const auto uid = user == "root" ? 0 : parse_id(user);
  std::optional<Account> found;
  for_each_entry("/etc/passwd", fgetpwent, [&](const passwd& entry) {
    if (found || (uid ? entry.pw_uid != uid : entry.pw_name != user)) return;
    found = {entry.pw_name, entry.pw_uid, entry.pw_gid, {}, entry.pw_dir, entry.pw_shell};
  });
  if (found && !found->home.starts_with('/')) found->home = "/";
  if (found) return *found;
  if (uid) return {user, *uid, 0, {}, "/", ""};
  fail(Fault::InvalidRequest, "the sandbox has no user ", quote(user),
       "; name one from its /etc/passwd, or give a uid");
}

gid_t find_group(const std::string& name) {
  auto gid = parse_id(name);
  for_each_entry("/etc/group", fgetgrent, [&](const group& entry) {
    if (!gid && entry.gr_name == name) gid = entry.gr_gid;
  });
  if (gid) return *gid;
  fail(Fault::InvalidRequest, "the sandbox has no group ", quote(name),
       "; name one from its /etc/group, or give a gid");
}

}  // namespace

IdNames::IdNames() {
  for_each_entry("/etc/passwd", fgetpwent,
                 [&](const passwd& entry) { users_.emplace(entry.pw_uid, entry.pw_name); });
  for_each_entry("/etc/group", fgetgrent,
                 [&](const ::group& entry) { groups_.emplace(entry.gr_gid, entry.gr_name); });
}

std::string IdNames::name_in(const Names& names, uint32_t id) {
  return names.contains(id) ? names.at(id) : cat(id);
}

Account find_account(const std::string& text) {
  const size_t colon = text.find(':');
  Account account = find_user(text.substr(0, colon));
  if (colon != std::string::npos) account.gid = find_group(text.substr(colon + 1));
  account.groups = {account.gid};
  if (colon != std::string::npos) return account;
  for_each_entry("/etc/group", fgetgrent, [&](const group& entry) {
    for (char** member = entry.gr_mem; *member != nullptr; ++member) {  // NOLINT(*-arithmetic)
      if (*member == account.name && entry.gr_gid != account.gid)
        account.groups.push_back(entry.gr_gid);
    }
  });
  return account;
}

// CAP_MKNOD is left out: no device cgroup would keep root from a disk for which it made a node.
void keep_docker_capabilities() {
  uint32_t mask = 0;
  for (const unsigned capability : {CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_KILL,
                                    CAP_SETGID, CAP_SETUID, CAP_SETPCAP, CAP_NET_BIND_SERVICE,
                                    CAP_NET_RAW, CAP_SYS_CHROOT, CAP_AUDIT_WRITE, CAP_SETFCAP})
    mask |= 1U << capability;
  for (unsigned capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
    if (((uint64_t{mask} >> capability) & 1U) == 0)
      check(prctl(PR_CAPBSET_DROP, capability), "give up capabilities");
  }
  keep_capabilities(mask);
}

void keep_capabilities(uint32_t mask) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets = {{{.effective = mask, .permitted = mask}}};
  check(syscall(SYS_capset, &header, sets.data()), "give up capabilities");
}

void change_ids(const Account& account) {
  check(setgroups(account.groups.size(), account.groups.data()), "change groups");
  check(setresgid(account.gid, account.gid, account.gid), "change group");
  check(setresuid(account.uid, account.uid, account.uid), "change user");
}

}  // namespace cloche::guest
