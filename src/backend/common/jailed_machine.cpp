#include "backend/common/jailed_machine.h"

#include <csignal>

#include "base/error.h"

namespace cloche::backend {

Task<std::string> JailedMachine::diagnose() {
  const bool ended = co_await within(100ms, jailed_.until_ended());
  const int code = jailed_.stop();
  if (code == jail::kOutOfMemoryExit) co_return name_ + " ran out of memory";
  const std::string output = jailed_.output();
  const auto lines = split(trim(output), '\n');
  for (const char* sign : {"agent: ", "Kernel panic", error_marker_.c_str()}) {
    if (sign == error_marker_ && ended && code == 128 + SIGKILL) break;  // It printed no error.
    for (const auto line : lines) {
      const auto has = [line](const char* text) { return line.find(text) != std::string::npos; };
      if (has(sign) && !has("warning: ")) co_return printable(trim(line));
    }
  }
  if (!ended || code == 0) co_return "";
  co_return code > 128 ? cat(name_, " got signal ", code - 128) : printable(lines.back());
}

Task<> JailedMachine::start_up(Task<> step, Duration timeout, std::string preface) {
  std::string problem = name_ + " did not answer";
  try {
    const bool is_done = co_await within(timeout, std::move(step));
    if (is_done) co_return;
  } catch (const Error& error) {
    if (error.fault() != Fault::BootFailed) throw;
    problem = error.what();
  }
  const std::string finding = co_await diagnose();
  fail(Fault::BootFailed, preface, ": ", finding.empty() ? problem : finding);
}

}  // namespace cloche::backend
