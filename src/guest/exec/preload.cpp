#include "guest/exec/preload.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "guest/exec/login.h"

namespace cloche::guest {
namespace {

constexpr const char* kImportsFile = "/run/cloche/imports";

// Returns the runner's reply, or "" if the interpreter first writes any output, or dies.
std::string await_line(const Interpreter& interpreter) {
  std::string line;
  while (!line.ends_with('\n')) {
    std::array<pollfd, 3> events = {{{interpreter.from_runner.get(), POLLIN, 0},
                                     {interpreter.process.out.get(), POLLIN, 0},
                                     {interpreter.process.err.get(), POLLIN, 0}}};
    poll(events.data(), events.size(), -1);
    if (events[1].revents != 0 || events[2].revents != 0) return "";
    const auto bytes = read_some(interpreter.from_runner.get());
    if (bytes == "") return "";
    line += bytes.value_or("");
  }
  line.pop_back();
  return line;
}

}  // namespace

std::string preload(Interpreter& interpreter, const wire::Preload& message,
                    const ResourceController& controller) {
  write_as_user(kImportsFile, cat(message.is_trusted ? "trusted\n" : "unknown\n", message.code));
  write_all(interpreter.to_runner.get(), "i", "a command to the runner");
  const std::string answer = await_line(interpreter);
  unlink(kImportsFile);
  if (answer.empty()) return "they write output, or end the interpreter";
  if (!answer.starts_with('+')) return answer.substr(1, kKiB);
  if (controller.all().members().size() > 1) return "they start a process";
  wire::Report report;
  interpreter.scanner.report_changes(report);
  if (!report.changed_files.empty()) return "they write " + report.changed_files.front().path;

  for (const auto name : split(answer, ' ')) interpreter.imported_names.emplace(name);
  cache_mapped_files(interpreter.process.pid);
  sync();
  interpreter.idle_cpu_us = controller.all().cpu_us();
  return "";
}

bool is_shadowed(const Interpreter& interpreter) {
  if (interpreter.imported_names.empty()) return false;
  return std::ranges::any_of(fs::directory_iterator(login().cwd), [&](const fs::path& path) {
    const std::string name = path.filename();
    if (path == interpreter.source_path) return false;
    // Hidden files may hold settings, and libraries find their plug-ins through package metadata.
    if (name.starts_with('.')) return interpreter.scanner.has_changed_beneath(path);
    if (name == "matplotlibrc" || name.ends_with("-info")) return true;
    const std::string stem = name.substr(0, name.find('.'));
    const bool may_be_module =
        stem == name || name.ends_with(".py") || name.ends_with(".pyc") || name.ends_with(".so");
    return may_be_module && interpreter.imported_names.contains(stem);
  });
}

}  // namespace cloche::guest
