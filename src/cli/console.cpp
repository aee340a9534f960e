#include "cli/console.h"

#include <poll.h>
#include <unistd.h>

#include "api/json/results.h"

namespace cloche::cli {
namespace {

// Returns errno, or 0. Another program may have made the descriptor non-blocking.
int write_line(int fd, std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t size = write(fd, rest.data(), rest.size());
    if (size >= 0) {
      rest.remove_prefix(size);
    } else if (pollfd writable{fd, POLLOUT, 0}; errno == EAGAIN) {
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

int exit_code_for(const Error& error) {
  constexpr std::array kUsage = {Fault::InvalidRequest, Fault::InvalidConfig, Fault::TooLarge,
                                 Fault::PackageNotAllowed, Fault::NotFound};
  return std::ranges::count(kUsage, error.fault()) > 0 ? kExitUsage : kExitSandbox;
}

void Console::complain(std::string_view line) { write_line(STDERR_FILENO, cat("cloche: ", line)); }

Progress Console::progress() const {
  return [shown = !quiet](std::string_view line) {
    if (shown) complain(line);
    return shown;
  };
}

void Console::print(std::string_view line) {
  const int error = write_line(STDOUT_FILENO, std::string(line));
  if (error == EPIPE) throw BrokenPipe();
  if (error != 0) fail_system(error, "write the output");
}

void Console::print_json(const boost::json::value& value) { print(to_text(value)); }

int Console::abort(const Error& error) const {
  if (json) write_line(STDOUT_FILENO, to_text(to_json(error)));
  complain(error.what());
  return exit_code_for(error);
}

}  // namespace cloche::cli
