#include "base/process_status.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "base/fd.h"
#include "base/text.h"

namespace cloche {

std::optional<ProcessStatus> ProcessStatus::of(pid_t pid) {
  const std::string text = read_if_present(cat("/proc/", pid, "/stat"), kKiB);
  // The second field is a name, which may hold anything.
  const auto fields = split(std::string_view(text).substr(text.rfind(')') + 1), ' ');
  if (fields.size() < 32) return std::nullopt;
  // As proc(5) numbers them.
  const auto number = [&](size_t field) {
    return parse_number<int64_t>(fields[field - 2]).value_or(0);
  };
  const Duration tick = Duration(1s) / sysconf(_SC_CLK_TCK);
  return ProcessStatus{.pid = pid,
                       .parent = static_cast<pid_t>(number(4)),
                       .is_zombie = fields[1] == "Z" || fields[1] == "X",
                       .is_stopped = fields[1] == "T",
                       .threads = static_cast<uint64_t>(number(20)),
                       .resident_kb = number(24) * getpagesize() / kKiB,
                       .ignored_signals = static_cast<uint64_t>(number(33)),
                       .cpu_of_children = (number(16) + number(17)) * tick,
                       .started = number(22) * tick};
}

Duration ProcessStatus::cpu() const { return cpu_time_of(pid) + cpu_of_children; }

std::vector<pid_t> threads_of(pid_t pid) {
  std::vector<pid_t> threads;
  std::error_code gone;
  for (fs::directory_iterator task(cat("/proc/", pid, "/task"), gone); task != end(task);
       task.increment(gone))
    threads.push_back(parse_number<pid_t>(task->path().filename().native()).value_or(0));
  return threads;
}

bool is_runnable(pid_t thread) {
  const std::string text = read_if_present(cat("/proc/", thread, "/task/", thread, "/stat"), kKiB);
  return std::string_view(text).substr(text.rfind(')') + 1).starts_with(" R");
}

std::vector<pid_t> children_of_thread(pid_t pid, pid_t thread) {
  std::vector<pid_t> children;
  const std::string words = read_if_present(cat("/proc/", pid, "/task/", thread, "/children"));
  for (const auto word : split(words, ' ')) {
    if (const auto child = parse_number<pid_t>(word)) children.push_back(*child);
  }
  return children;
}

std::vector<pid_t> children_of(pid_t pid) {
  std::vector<pid_t> children;
  for (const pid_t thread : threads_of(pid))
    std::ranges::copy(children_of_thread(pid, thread), std::back_inserter(children));
  return children;
}

std::string read_if_present(const fs::path& path, size_t most) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(most, '\0');
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  return text;
}

Duration cpu_time_in(int file) {
  constexpr std::string_view kKey = "usage_usec ";
  std::string text(64, '\0');  // The first line.
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), 0), 0));
  return text.starts_with(kKey) ? numeric_field(text, kKey) * 1us : numeric_field(text, "") * 1ns;
}

Duration cpu_time_of(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) return {};
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

}  // namespace cloche
