// The accounts of the sandbox's system, and how a child of the agent comes to run as one.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "wire/messages.h"

namespace cloche::guest {

struct Account {
  std::string name = "user";
  uid_t uid = wire::kUser;
  gid_t gid = wire::kUser;
  std::vector<gid_t> groups = {wire::kUser};
  std::string home = std::string(wire::kHome);
  std::string shell;  // Empty if the account names none.

  bool operator==(const Account&) const = default;
};

// The names of the system's ids. An id that has none is called by its number.
class IdNames {
 public:
  IdNames();
  [[nodiscard]] std::string user(uid_t id) const { return name_in(users_, id); }
  [[nodiscard]] std::string group(gid_t id) const { return name_in(groups_, id); }

 private:
  using Names = std::map<uint32_t, std::string>;
  static std::string name_in(const Names& names, uint32_t id);

  Names users_, groups_;
};

// Takes USER or USER:GROUP, as Docker does. Each is a name or a number, and a number needs no entry
// in /etc. Throws InvalidRequest.
Account find_account(const std::string& text);

// Leaves the calling process, and all that it will run, with root's capabilities in Docker.
void keep_docker_capabilities();
// Clearing the inheritable set also clears the ambient set.
void keep_capabilities(uint32_t mask);
// With any uid but 0, the process also loses its capabilities.
void change_ids(const Account& account);

}  // namespace cloche::guest
