#include "guest/session/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "guest/exec/login.h"

namespace cloche::guest {

Terminal::Terminal(wire::TerminalSize size)
    : master_(open_file("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK)) {
  int number = 0;
  check(unlockpt(master_.get()), "unlock a terminal");
  check(ioctl(master_.get(), TIOCGPTN, &number), "name a terminal");
  slave_ = open_file(cat("/dev/pts/", number), O_RDWR | O_NOCTTY);
  check(fchown(slave_.get(), login().account.uid, -1), "hand over a terminal");
  resize(size);
}

Process Terminal::spawn(const std::function<int()>& body, const SpawnOptions& options) const {
  const auto copy_of_master = [this] {
    return Fd(check(fcntl(master_.get(), F_DUPFD_CLOEXEC, 0), "copy a terminal's descriptor"));
  };
  Process process{.in = copy_of_master(), .out = copy_of_master()};
  const auto take_control = [&] {
    check(ioctl(STDIN_FILENO, TIOCSCTTY, 0), "take the terminal");
    return body();
  };
  process.pid = spawn_on(std::vector(3, slave_.get()), take_control, options);
  return process;
}

void Terminal::resize(wire::TerminalSize size) const {
  const winsize window{.ws_row = size.rows, .ws_col = size.cols};
  ioctl(master_.get(), TIOCSWINSZ, &window);
}

}  // namespace cloche::guest
