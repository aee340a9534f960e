#include "server/core/audit.h"

#include <unistd.h>

#include "api/json/results.h"
#include "base/hash.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

constexpr size_t kLongestBacklog = 16 * kMiB;
// A line with an outcome keeps version 1, so a reader that knows only those can select them.
constexpr int kEventVersion = 2;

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
  const ExecSpec& exec = subject.exec;
  const std::string code = subject.language ? exec.code : to_text(array_of(exec.args));
  json::object line{{"version", 1},
                    {"time", utc_text(std::time(nullptr))},
                    {"key", subject.key},
                    {"peer", subject.origin.peer},
                    {"id", text_or_null(exec.id)},
                    {"run", text_or_null(subject.origin.run)},
                    {"session", text_or_null(subject.session)},
                    {"traceparent", text_or_null(subject.origin.traceparent)},
                    {"language", subject.language ? name_of(*subject.language) : "command"},
                    {"code_sha256", digest_of(code)}};
  line["packages"] = array_of(subject.packages);
  const net::Access& network = subject.sandbox.network;
  line["network"] = network.goes_out() ? "allowlist" : "off";
  if (network.is_open() && !network.allowed_domains) line["network"] = "on";
  line["allow_registries"] = network.allow_registries;
  auto& secrets = line["secrets"].emplace_array();
  for (const auto& [name, secret] : network.secrets) secrets.emplace_back(name);
  if (includes("code")) line["code"] = bytes_to_json(code);
  if (includes("env_vars")) line["env_vars"] = object_of(exec.env_vars);
  return line;
}

void Audit::record(const Subject& subject, const Result& result) {
  if (!file_) return;
  json::object line = begin_line(subject);
  json::object report = to_json(result, includes("output"));
  json::array& warnings = report["warnings"].as_array();
  for (size_t n = 0; n < result.warnings.size() && !includes("output"); ++n)
    warnings[n] = result.warnings[n].without_subject();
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

void Audit::record_start(const Subject& subject) {
  if (!file_) return;
  json::object line = begin_line(subject);
  line["version"] = kEventVersion;
  line["event"] = "started";
  add(line);
}

void Audit::record(std::string_view event, const SessionInfo& session, std::string_view cause,
                   const Origin& origin) {
  if (!file_) return;
  json::object line = begin_line({.key = session.owner,
                                  .origin = origin,
                                  .sandbox = session.spec.sandbox,
                                  .exec = session.spec.exec,
                                  .packages = session.packages(),
                                  .session = session.id});
  for (const char* name : {"run", "code_sha256", "code"}) line.erase(name);
  line["version"] = kEventVersion;
  line["event"] = cat("session_", event);
  line["root"] = session.spec.sandbox.root;
  if (!cause.empty()) line["cause"] = to_utf8(cause);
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

Task<> Audit::write_loop() {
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
