#include "image/chore.h"

#include "base/error.h"
#include "jail/guarded.h"

namespace cloche::image {
namespace {

constexpr size_t kLongestLog = kMiB;
constexpr auto kHeartbeat = 20s;

Task<> beat(const Progress& progress) {
  for (const auto start = Clock::now();;) {
    co_await sleep_for(kHeartbeat);
    progress(cat("  still at it after ", (Clock::now() - start) / 1s, " s"));
  }
}

Task<> follow(int output, const Chore& chore, const Progress& progress, std::string& log) {
  for (size_t line_start = 0;;) {
    const std::string bytes = co_await read_next(output);
    if (bytes.empty()) co_return;
    log += bytes;
    for (size_t end = 0; (end = log.find('\n', line_start)) != std::string::npos;) {
      std::string line = log.substr(line_start, end - line_start);
      line_start = end + 1;
      if (line.starts_with("::")) {
        progress(printable(line.substr(2)));
      } else if (chore.on_line) {
        co_await chore.on_line(std::move(line));
      }
    }
    if (log.size() > 2 * kLongestLog) {
      log.erase(0, kLongestLog);
      line_start -= std::min(line_start, kLongestLog);
    }
  }
}

Task<> wind_up(jail::Guarded& process) {
  process.release();
  co_await until_ready(process.pidfd(), POLLIN);
}

}  // namespace

Task<std::optional<std::string>> failure_of(Chore chore, int helper, Progress progress) {
  Pipe output = make_pipe();
  jail::Guarded process(helper, {.guard = chore.plan},
                        {.output = output.write.get(), .granted = chore.granted},
                        own_environment());
  output.write.close();
  std::string log;
  co_await followed_by(either(follow(output.read.get(), chore, progress, log), beat(progress)),
                       wind_up(process));
  if (process.stop() == 0) co_return std::nullopt;
  co_return log;
}

Task<std::optional<std::string>> failure_of(Filter filter) {
  const Fd complaints = memory_file("complaints");
  Command command{.argv = std::move(filter.arguments),
                  .env = own_environment(),
                  .fds = {filter.input, filter.output, complaints.get()}};
  command.argv.insert(command.argv.begin(), require_program(filter.program, filter.program));
  Child child(command);
  for (bool has_ended = false; !has_ended;) {
    has_ended = co_await within(20ms, until_ready(child.pidfd(), POLLIN));
    if (filter.output >= 0 && std::cmp_greater(status_of(filter.output).st_size, filter.most))
      co_return cat("it is larger than ", filter.most / kKiB, " KiB");
  }
  const int status = child.wait();
  if (status == 0) co_return std::nullopt;
  const std::string said = read_at(complaints.get(), 0, kChunk);
  co_return said.empty() ? cat(filter.program, " ended with status ", status)
                         : printable(trim(split(trim(said), '\n')[0]));
}

}  // namespace cloche::image
