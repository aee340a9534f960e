// Child processes.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/fd.h"

namespace cloche {

struct Command {
  std::vector<std::string> argv;  // argv[0] is a path; PATH is not searched.
  std::vector<std::string> env;
  // fds[n] becomes the child's descriptor n, and -1 stands for /dev/null. It inherits no others.
  std::vector<int> fds;
};

// Owns a child: the destructor kills and reaps it.
class Child {
 public:
  // Runs the open file `program` if one is given; argv[0] is then only a name.
  explicit Child(const Command& command, int program = -1);
  Child(const Child&) = delete;
  ~Child();

  // Becomes readable when the child has ended.
  [[nodiscard]] int pidfd() const { return pidfd_.get(); }
  // Blocks. Returns the exit code, or 128 plus the signal.
  int wait();

 private:
  pid_t pid_ = 0;
  Fd pidfd_;
  std::optional<int> status_;
};

struct MissingProgram : Error {
  MissingProgram(const std::string& program, const std::string& debian_packages)
      : Error(Fault::MissingDependency,
              cat(quote(program), " was not found; run `sudo apt-get install ", debian_packages,
                  '`')),
        name(program),
        packages(debian_packages) {}

  std::string name, packages;
};

// Searches PATH and the sbin folders, which an ordinary user's PATH may lack.
std::optional<fs::path> find_program(const std::string& name);
// As above, or throws MissingProgram.
fs::path require_program(const std::string& name, std::string_view package);

std::vector<std::string> own_environment();
// The form that exec takes. It points into `strings`.
std::vector<char*> c_strings(const std::vector<std::string>& strings);
// The exit code in a status from waitpid, or 128 plus the signal.
int exit_code_of(int wait_status);
Fd open_pidfd(pid_t pid);

}  // namespace cloche
