// Who runs the code, and in which folder.
#pragma once

#include "guest/exec/account.h"

namespace cloche::guest {

struct Login {
  bool has_root = false;  // The system is writable, and a job may name any user.
  Account account;
  std::string cwd = std::string(wire::kHome);
  bool can_write_cwd = true;

  // Where the code's own file goes.
  [[nodiscard]] std::string source_folder() const {
    return can_write_cwd ? cwd : std::string(wire::kHome);
  }
  bool operator==(const Login&) const = default;
};

Login& login();

// Changes `login()`, and makes the folder if need be. Throws InvalidRequest.
void log_in(const wire::Enter& message);
// With root, the defaults are those of an imported image, or else root and the usual home.
void log_in_with_root();

// For a child of the agent, on a platform where the agent is root: becomes `user`, or if that is
// empty the account of `login()`.
void assume_account(const std::string& user);

}  // namespace cloche::guest
