#include "guest/judge/fork_server.h"

#include <sys/socket.h>

#include "base/descriptors.h"
#include "base/text.h"

namespace cloche::guest {
namespace {

constexpr size_t kNumberWidth = 16;

std::optional<int> read_number(int server) {
  std::string text(kNumberWidth, ' ');
  const ssize_t size = recv(server, text.data(), text.size(), MSG_WAITALL);
  return size == kNumberWidth ? parse_number<int>(trim(text)) : std::nullopt;
}

}  // namespace

std::optional<Process> request_fork(int server, std::string_view test) {
  StandardPipes pipes;
  const Fd file = memory_file("test");
  write_all(file.get(), test, "the test");
  const std::array fds = {pipes.in.read.get(), pipes.out.write.get(), pipes.err.write.get(),
                          file.get()};
  const pid_t pid = send_descriptors(server, fds) == 1 ? read_number(server).value_or(0) : 0;
  return pid > 1 ? std::optional(pipes.give_to(pid)) : std::nullopt;
}

std::optional<WaitResult> read_fork_result(int server, pid_t pid) {
  const auto status = read_number(server);
  const auto peak_kb = read_number(server);
  if (!status || !peak_kb) return std::nullopt;
  WaitResult result{.pid = pid, .status = *status};
  result.usage.ru_maxrss = *peak_kb;
  return result;
}

}  // namespace cloche::guest
