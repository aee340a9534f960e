#include "server/audit.h"

#include <unistd.h>

#include "base/hash.h"
#include "engine/json.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

constexpr size_t kLongestBacklog = 16 * kMiB;

json::array limits_hit(const Result& result) {
  json::array names;
  if (result.status == Status::Timeout) names.emplace_back("timeout");
  if (result.status == Status::CpuLimit) names.emplace_back("cpu_seconds");
  if (result.status == Status::OutOfMemory) names.emplace_back("memory_mb");
  if (result.out.is_cut()) names.emplace_back("max_stdout");
  if (result.err.is_cut()) names.emplace_back("max_stderr");
  return names;
}

}  // namespace

Audit::Audit(const Config::Service& settings, Progress progress)
    : settings_(settings), progress_(std::move(progress)) {
  reopen();
}

void Audit::reopen() {
  const std::string& path = settings_.audit_log;
  if (path.empty()) return;
  try {
    file_ = std::make_shared<Fd>(
        path == "-" ? Fd(check(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "use stdout"))
                    : open_file(path, O_WRONLY | O_CREAT | O_APPEND, 0600));
  } catch (const Error& error) {
    fail(Fault::InvalidConfig, error.what(), "; give audit_log a path that can be written");
  }
}

bool Audit::includes(std::string_view part) const {
  return std::ranges::count(settings_.audit_content, part) > 0;
}

json::object Audit::begin_line(const Subject& subject) const {
  const Request& request = subject.request;
  json::object line{
      {"version", 1},
      {"time", utc_text(std::time(nullptr))},
      {"key", subject.key},
      {"peer", subject.peer},
      {"id", request.id.empty() ? json::value() : json::value(request.id)},
      {"session", subject.session.empty() ? json::value() : json::value(subject.session)},
      {"language", subject.is_command ? "command" : name_of(request.language)},
      {"code_sha256", digest_of(request.code)}};
  line["packages"] = json::array(subject.packages.begin(), subject.packages.end());
  line["network"] = request.network.goes_out() ? "on" : "off";
  if (request.network.allowed_domains) line["network"] = "allowlist";
  if (includes("code")) line["code"] = bytes_to_json(request.code);
  if (includes("env_vars")) line["env_vars"] = object_of(request.env_vars);
  return line;
}

void Audit::record(const Subject& subject, const Result& result) {
  if (!file_) return;
  json::object line = begin_line(subject);
  json::object report = to_json(result, includes("output"));
  // A warning may quote a name that the code chose.
  for (auto& warning : report["warnings"].as_array()) {
    std::string text(warning.as_string());
    const size_t first = (' ' + text).find(" '");
    if (first == std::string::npos || includes("output")) continue;
    warning = text.replace(first + 1, text.rfind('\'') - first - 1, "...");
  }
  for (const char* name : {"status", "exit_code", "start", "timing", "usage", "isolation",
                           "warnings", "denied", "exposed_ports"}) {
    line[name] = std::move(report[name]);
  }
  line["limits_hit"] = limits_hit(result);
  for (const char* name : {"stdout", "stderr", "value", "exception"}) {
    if (includes("output")) line[name] = std::move(report[name]);
  }
  add(line);
}

void Audit::record_installation(const Subject& subject) {
  if (!file_) return;
  json::object line = begin_line(subject);
  line["status"] = "installed";
  add(line);
}

void Audit::record(const Subject& subject, const Error& error) {
  if (!file_) return;
  json::object line = begin_line(subject);
  line["status"] = "error";
  line["error"] = name_of(error.fault());
  add(line);
}

void Audit::add(const json::object& line) {
  if (pending_.size() > kLongestBacklog) return lose(1, "nobody reads the log");
  pending_ += to_text(line) + '\n';
  changed_.notify();
}

void Audit::lose(uint64_t lines, std::string_view cause) {
  lost_ += lines;
  if (!std::exchange(is_losing_, true)) progress_(cat("audit lines are being lost: ", cause));
}

Task<> Audit::pump() {
  while (true) {
    co_await changed_.until([this] { return !pending_.empty(); });
    const std::string lines = std::exchange(pending_, {});
    const auto file = file_;
    std::string problem = "its reader has gone";
    is_writing_ = true;
    try {
      const bool written = co_await write_fully(file->get(), lines);
      if (written) problem.clear();
    } catch (const Error& error) {
      problem = error.what();
    }
    if (!problem.empty()) lose(std::ranges::count(lines, '\n'), problem);
    is_losing_ = !problem.empty();
    is_writing_ = false;
    changed_.notify();
  }
}

Task<> Audit::until_written() {
  return changed_.until([this] { return pending_.empty() && !is_writing_; });
}

}  // namespace cloche::server
