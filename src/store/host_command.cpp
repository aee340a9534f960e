#include "store/host_command.h"

#include "base/error.h"
#include "jail/guarded.h"

namespace cloche::store {
namespace {

constexpr size_t kLongestLog = kMiB;
constexpr auto kHeartbeat = 20s;

Task<> report_heartbeat(const Progress& progress) {
  for (const auto start = Clock::now();;) {
    co_await sleep_for(kHeartbeat);
    progress(cat("  still running after ", (Clock::now() - start) / 1s, " s"));
  }
}

Task<> read_output(int output, const HostCommand& command, const Progress& progress,
                   std::string& log) {
  for (size_t line_start = 0;;) {
    const std::string bytes = co_await read_next(output);
    if (bytes.empty()) co_return;
    log += bytes;
    for (size_t end = 0; (end = log.find('\n', line_start)) != std::string::npos;) {
      std::string line = log.substr(line_start, end - line_start);
      line_start = end + 1;
      if (line.starts_with("::")) {
        progress(printable(line.substr(2)));
      } else if (command.on_line) {
        co_await command.on_line(std::move(line));
      }
    }
    if (log.size() > 2 * kLongestLog) {
      log.erase(0, kLongestLog);
      line_start -= std::min(line_start, kLongestLog);
    }
  }
}

Task<> release_and_wait(jail::Guarded& process) {
  process.release();
  co_await until_ready(process.pidfd(), POLLIN);
}

}  // namespace

Task<std::optional<std::string>> run_for_error(HostCommand command, int helper, Progress progress) {
  Pipe output = make_pipe();
  jail::Guarded process(helper, {.guard = command.plan},
                        {.output = output.write.get(), .granted = command.granted},
                        own_environment());
  output.write.close();
  std::string log;
  co_await followed_by(
      either(read_output(output.read.get(), command, progress, log), report_heartbeat(progress)),
      release_and_wait(process));
  if (process.stop() == 0) co_return std::nullopt;
  co_return log;
}

Task<std::optional<std::string>> run_for_error(Filter filter) {
  const Fd errors = memory_file("stderr");
  Command command{.argv = std::move(filter.arguments),
                  .env = own_environment(),
                  .fds = {filter.input, filter.output, errors.get()}};
  command.argv.insert(command.argv.begin(), require_program(filter.program, filter.program));
  Child child(command);
  for (bool has_ended = false; !has_ended;) {
    has_ended = co_await within(20ms, until_ready(child.pidfd(), POLLIN));
    if (filter.output >= 0 && std::cmp_greater(status_of(filter.output).st_size, filter.most))
      co_return cat("it is larger than ", filter.most / kKiB, " KiB");
  }
  const int status = child.wait();
  if (status == 0) co_return std::nullopt;
  const std::string error_text = read_at(errors.get(), 0, kChunk);
  co_return error_text.empty() ? cat(filter.program, " ended with status ", status)
                               : printable(trim(split(trim(error_text), '\n')[0]));
}

}  // namespace cloche::store
