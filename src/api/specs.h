// What callers can ask for. Every front end fills in these types, and validation.h checks them.
//
// Numbers are wide and signed, so that an error can repeat whatever was asked for.
#pragma once

#include <map>

#include "api/ceilings.h"
#include "api/names.h"
#include "api/package_spec.h"
#include "net/access.h"
#include "wire/archive.h"

namespace cloche {

// A sandbox before any code has run in it. The pool keeps its sandboxes by this.
struct SandboxSpec {
  struct Limits {
    std::optional<double> open_files, file_mb, disk_read_mb_s, disk_write_mb_s, connections;
    std::optional<double> stack_mb, swap_mb;

    bool operator==(const Limits&) const = default;
  };

  Language language = Language::Python;  // Of the interpreter that waits in it.
  int64_t memory_mb = 512;
  double cpus = 1;
  int64_t disk_mb = 1024;
  int64_t max_processes = 256;
  Limits limits;

  std::vector<std::string> packages;
  bool validate_packages = true;
  net::Access network;

  bool root = false;
  std::string user, cwd;  // Empty for the defaults, which may be an image's own.

  std::string image = "default";
  std::string backend;  // Empty leaves the choice to the operator.
  std::vector<IsolationLayer> require;
  bool cold = false;

  [[nodiscard]] size_t max_connections() const;
  [[nodiscard]] wire::Registry registry() const;
  // The packages, sorted and each once. Throws InvalidRequest.
  [[nodiscard]] std::vector<PackageSpec> parsed_packages() const;
};

// One program, cell or command in a sandbox.
struct ExecSpec {
  struct Limits {
    std::optional<double> cpu_seconds, max_stdout, max_stderr;
  };

  std::string id;
  std::string code;               // A command has none.
  std::vector<std::string> args;  // Of a command, the whole command line.
  std::map<std::string, std::string> env_vars;
  std::string input;  // The stdin that came with the request.
  double timeout = 30;
  Limits limits;
  size_t max_display_bytes = 16 * kMiB;  // A server may lower it.
  wire::RunMode mode;

  [[nodiscard]] size_t max_stdout() const;
  [[nodiscard]] size_t max_stderr() const;
};

struct Upload {
  fs::path host;      // A file or a folder.
  std::string guest;  // The name that it gets there.
};

// An upload that came with the request. `entry.name` is its path in the guest, as it was given.
struct InlineFile {
  wire::Entry entry;
  std::string content;
};

// The files that go into a sandbox before a run, and come out after it.
struct FileSpec {
  std::vector<Upload> uploads;
  std::vector<InlineFile> inline_files;
  std::vector<std::string> downloads;  // Paths or globs.

  [[nodiscard]] bool has_uploads() const { return !uploads.empty() || !inline_files.empty(); }
};

// One program in a fresh sandbox.
struct RunSpec {
  SandboxSpec sandbox;
  ExecSpec exec;
  FileSpec files;
};

struct TestCase {
  std::string input;
  std::optional<std::string> expected;  // Its stdout.
  std::optional<std::string> code;      // It runs after the submission, in the same process.
};

struct Comparison {
  bool is_exact = false;
  std::optional<double> tolerance;
};

struct JudgeOptions {
  std::vector<TestCase> tests;
  Comparison compare;
  bool stop_at_failure = false;
  std::optional<double> compile_timeout;
};

// One submission, and its tests. The limits of `run.exec` are for each test.
struct JudgeSpec : JudgeOptions {
  RunSpec run;
};

// A function of the caller's that a session's code can call.
struct Tool {
  std::string name;
  std::string signature = "(*args, **kwargs)";  // As Python writes one.
  std::string description;
};

struct SessionOptions {
  double idle_timeout = 3600;
  double max_lifetime = 0;
  std::vector<Tool> tools;
  bool rolls_back = false;  // After a cell that meets a limit, or loses its interpreter.
  std::optional<bool> pauses_when_idle;  // By default, if it is detached and can be paused.
  bool is_detached = false;              // No connection holds it, so it outlives its server.
  std::map<std::string, std::string> metadata;
};

struct SessionSpec : SessionOptions {
  SandboxSpec sandbox;
  ExecSpec exec;  // The session's label and variables, and the defaults of its cells and commands.
  wire::Folders folders;           // Known once its sandbox has started.
  std::string signing_key;         // For the URLs of its ports.
  std::optional<double> pause_at;  // The age at which it is to be paused, in seconds.
  std::string annotation;  // What a front end has to remember of the session. It is saved with it.
};

struct CellOptions {
  std::string context;
  bool structured_output = false;
};

struct CellSpec {
  Language language = Language::Python;
  ExecSpec exec;
  CellOptions options;
  std::string start_folder;  // For a new interpreter; "" for the session's.
};

struct CommandOptions {
  bool has_input = false;  // If not, a background command's stdin stays open.
  bool background = false;
  wire::TerminalSize terminal;
  wire::Watch watch = wire::Watch::None;
};

// Where a piece of work came from, for the audit log.
struct Origin {
  std::string run;  // The id that the server has given it.
  std::string peer, traceparent;
};

struct CommandSpec : CommandOptions {
  ExecSpec exec;
  std::string user, cwd;
  Origin origin;

  static auto fields(auto& self) {
    return std::tie(self.has_input, self.background, self.terminal, self.watch, self.exec,
                    self.user, self.cwd, self.origin);
  }
};

// The usual defaults, lowered to any ceiling that the operator has set below them.
RunSpec default_run(const Ceilings& ceilings);

// An entry of the field `limits`. Exactly one of the two members is set.
struct NamedLimit {
  std::string_view name;
  std::optional<double> SandboxSpec::Limits::* of_sandbox;
  std::optional<double> ExecSpec::Limits::* of_exec;
  double least, most;
  bool is_whole = true;
};

// Batch results keep a hash of the limits in this order, so a new one goes last.
inline constexpr auto kNamedLimits = std::to_array<NamedLimit>({
    {"open_files", &SandboxSpec::Limits::open_files, nullptr, 1, 1'048'576},
    {"file_mb", &SandboxSpec::Limits::file_mb, nullptr, 1, 4'194'304},
    {"cpu_seconds", nullptr, &ExecSpec::Limits::cpu_seconds, 0.001, 460'800, false},
    {"disk_read_mb_s", &SandboxSpec::Limits::disk_read_mb_s, nullptr, 1, 65'536},
    {"disk_write_mb_s", &SandboxSpec::Limits::disk_write_mb_s, nullptr, 1, 65'536},
    {"max_stdout", nullptr, &ExecSpec::Limits::max_stdout, 0, 256 * kMiB},
    {"max_stderr", nullptr, &ExecSpec::Limits::max_stderr, 0, 256 * kMiB},
    {"connections", &SandboxSpec::Limits::connections, nullptr, 1, 4096},
    {"stack_mb", &SandboxSpec::Limits::stack_mb, nullptr, 1, 524'288},
    {"swap_mb", &SandboxSpec::Limits::swap_mb, nullptr, 0, 2'097'152},
});

// Throws InvalidRequest for an unknown name.
void set_limit(RunSpec& run, std::string_view name, double value);
// The limits that are set.
std::vector<std::pair<std::string_view, double>> limits_in(const RunSpec& run);

}  // namespace cloche
