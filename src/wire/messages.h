// What the host and the agent say to each other. docs/architecture.md shows the conversation.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace cloche::wire {

inline constexpr uint32_t kVersion = 1;
inline constexpr std::string_view kHome = "/home/user";
// Hosted interpreters teach models to write in these. They are writable and watched, as the home
// is.
inline constexpr auto kWorkFolders = std::to_array<std::string_view>({"/workspace", "/mnt/data"});
inline constexpr uint32_t kUser = 1000;  // Also the group.

inline constexpr uint32_t kDefaultStackMb = 8;

inline constexpr const char* kScratch = "/run/scratch";

// How long an interpreter may take to reach the code's first line before its time counts anyway.
inline constexpr uint32_t kStartAllowanceSeconds = 30;

// How long a cell may take to end once it is told to.
inline constexpr uint32_t kCellGraceSeconds = 30;
// How much output a program's children may still write after the program has ended.
inline constexpr uint64_t kLateOutputBytes = 8UL * 1024 * 1024;

enum class Language : uint8_t {
  Python,
  JavaScript,
  TypeScript,
  Shell,
  C,
  Cpp,
  Java,
  Go,
  Rust,
  Count
};
constexpr bool is_compiled(Language language) { return language >= Language::C; }
// What a compiler makes: an executable, or a jar.
inline constexpr const char* kCompiledProgram = "/var/tmp/main";

// True for a NAME=VALUE that no import depends on, and that a runner applies to its interpreter.
constexpr bool is_set_by_runner(std::string_view entry) {
  return entry == "PYTHONINTMAXSTRDIGITS=0";
}

enum class Registry : uint8_t { PyPi, Npm, Count };
constexpr std::string_view name_of(Registry registry) {
  return registry == Registry::PyPi ? "pypi" : "npm";
}

// A job is a piece of work in the guest, with a stream in and three out. The host picks its number.
using JobId = uint32_t;
using StreamId = uint32_t;
// Notes are what a runner says about the code: fields that each end in a NUL. The first is the
// kind. Three more follow `exception` and `variable`. One follows `value`, `display`,
// `interrupted_import` (a package's name) and `running` (what a cell left running).
enum class Stdio : uint8_t { In, Out, Err, Notes };
inline constexpr auto kOutputs = std::to_array({Stdio::Out, Stdio::Err, Stdio::Notes});
constexpr StreamId stream_of(JobId job, Stdio stdio) {
  return (job * 4) + static_cast<StreamId>(stdio);
}

// Where relative paths start, and what "~" stands for.
struct Folders {
  std::string cwd = std::string(kHome), home = std::string(kHome);

  bool operator==(const Folders&) const = default;
};

// The exit code of a process that could not be given its user, its folder or its terminal.
inline constexpr uint8_t kCannotStart = 126;

// From the host. The first five are each answered by Done.

// Opens a connection, and makes this guest differ from its clones.
struct Hello {
  uint32_t version = kVersion;
  std::string entropy;
  int64_t unix_nanoseconds = 0;
  bool is_copy = false;  // A copy of a session, whose interpreters have drawn random numbers.
};

// Makes folders writable: the home and a few others, or with `root` the whole system.
struct Mount {
  bool root = false;
};

// Zero means no limit.
struct Limits {
  uint32_t memory_mb = 0;
  uint32_t millicpus = 0;
  uint32_t disk_mb = 0;
  uint32_t max_processes = 0;
  uint32_t open_files = 0;
  uint32_t file_mb = 0;
  uint32_t disk_read_mb_s = 0;
  uint32_t disk_write_mb_s = 0;
  uint32_t stack_mb = 0;  // For processes that start from now on.
  uint32_t swap_mb = 0;   // It cannot be changed once it is set.

  bool operator==(const Limits&) const = default;
};

// Starts an interpreter, and leaves it waiting for its program. Cleans up after any earlier one.
struct Prepare {
  Language language = Language::Python;
  bool warm = false;  // Also read the files that most programs need into the page cache.
};

// After this and its answer, both sides hold their frames back until a new Hello, and no job's
// time counts. So the guest can be saved, and each copy can take the connection up again.
struct Quiesce {
  // First let the kernel finish background work that every clone would otherwise repeat.
  bool awaits_idle_kernel = false;
};

// Only to a quiesced guest, which stays so. Answered by Connecting.
struct FindConnecting {};

// Mounts the package layer that is on the disk named after the registry. Answered by Done.
struct Attach {
  Registry registry = Registry::PyPi;
};

// Not answered. Turns the guest's network on, or changes what an earlier Connect has set. Each
// lookup and connection then waits for an AwaitEgress job.
struct Connect {
  std::string authorities;             // PEM certificates for programs to trust.
  std::vector<std::string> variables;  // NAME=VALUE
  // If it is set, it replaces the files of runners/package_settings. One that it lacks is empty.
  std::optional<std::map<std::string, std::string>> package_settings;

  bool operator==(const Connect&) const = default;
};

// Sets who runs the code, and where. An empty field keeps its default. Answered by Entered.
struct Enter {
  std::string user, cwd;
};

// Makes the prepared Python run some imports, and keep waiting. Answered by Preloaded.
struct Preload {
  std::string code;
  bool is_trusted = false;  // The imports are of libraries whose behaviour the runner knows.
};

// How much is done with code in a compiled language.
enum class Stage : uint8_t { Whole, Compile, Execute, Count };

struct RunMode {
  Stage stage = Stage::Whole;
  // A case may follow another in the same guest, and finds the files as the first one did.
  bool is_case = false;
  std::string test;  // For a case in Python. See runners/python/cloche_cases.py.
};

// A job that runs code. Answered by Started, Exited and Report.
struct Run {
  JobId job = 0;
  Language language = Language::Python;
  std::string code;
  std::vector<std::string> args;
  std::vector<std::string> env;  // NAME=VALUE
  uint64_t timeout_us = 0;
  RunMode mode;
};

// A transfer that fails exits with its errno, and says why on stderr. Here and in Spawn, paths are
// absolute, and an empty `user` is the one who runs the code.

// A job that reads an archive, whose names are relative to the root. Answered by Exited.
struct Unpack {
  JobId job = 0;
  bool follows_links = false;  // Follow links and heed permissions, as the code's own writes would.
  std::string user;
};

enum class Selection : uint8_t { Patterns, Tree, File, Count };

// A job that writes an archive of what the patterns select, or of one path. Answered by Exited.
struct Pack {
  JobId job = 0;
  std::vector<std::string> patterns;
  Selection selection = Selection::Patterns;
  Folders folders;  // The patterns alone may be relative.
  std::string user;
};

// A job that writes the whole system as a tar archive. It needs root. Answered by Exited.
struct PackSystem {
  JobId job = 0;
};

// A job that kills all of a session's code, and writes the files that the code has changed, in the
// format of guest/files/saved_files.h. Answered by Exited.
struct SaveFiles {
  JobId job = 0;
};

// A job that reads that format, which an earlier release may have written. Answered by Exited.
struct RestoreFiles {
  JobId job = 0;
};

inline constexpr size_t kLargestListing = 8UL * 1024 * 1024;

// A job that writes a folder's entries, encoded as one vector. Answered by Exited.
struct List {
  JobId job = 0;
  std::string path;
  bool recursive = false;
  std::string user;
};

enum class PathAction : uint8_t {
  Stat,
  Move,
  Remove,
  RemoveTree,
  MakeFolder,
  StatEntries,
  SetAttributes,
  Count
};

// A file's extended attributes in the namespace `user.`, without that prefix.
using Attributes = std::map<std::string, std::string>;

// A job that acts on a path, and on a link itself if the path ends in one. For Stat it writes an
// encoded FileStatus, and for StatEntries a vector of them. Answered by Exited.
struct ActOnPath {
  JobId job = 0;
  PathAction action = PathAction::Stat;
  std::string path;
  std::string destination;  // For Move.
  std::string user;
  uint32_t depth = 1;     // For StatEntries.
  Attributes attributes;  // For SetAttributes. They are added to those that the file has.
};

struct FileStatus {
  uint32_t mode = 0;  // As st_mode, with the type.
  uint32_t uid = 0, gid = 0;
  uint64_t size = 0;
  int64_t modified = 0;
  std::string link_target;
  std::string path, owner, group;
  std::string real_path;   // Where a link leads in the end, or "" if it leads nowhere.
  uint32_t real_mode = 0;  // The mode of that.
  Attributes attributes;
};

// Makes the guest a session, and starts its first interpreter. Answered by Done.
struct Open {
  Language language = Language::Python;
  std::vector<std::string> env;
  std::string tools;  // The name, signature and description of each, all followed by NULs.
};

// A job that runs code in a session's interpreter. Answered as Run is.
struct Cell {
  JobId job = 0;
  Language language = Language::Python;
  uint32_t number = 0;  // Zero runs nothing, and asks for all of the variables.
  std::string code;
  std::string input;
  std::vector<std::string> env;
  uint64_t timeout_us = 0;
  std::string context;       // Each name has an interpreter of its own.
  std::string start_folder;  // For an interpreter that has to be started; "" for the usual one.
  bool is_structured = false;
};

struct TerminalSize {
  uint16_t cols = 0, rows = 0;

  explicit operator bool() const { return cols != 0; }
};

// A watch writes a line of JSON for each change in a folder. It answers any input with a line of
// the kind `synced`, after those of all earlier changes. It fails as a transfer does.
enum class Watch : uint8_t { None, Folder, Tree, Count };

// A job that runs a program in a session. Answered as Run is.
struct Spawn {
  JobId job = 0;
  std::vector<std::string> argv;
  std::string cwd;
  std::vector<std::string> env;
  uint64_t timeout_us = 0;
  TerminalSize terminal;  // If it is set, the program gets a terminal, whose output is its stdout.
  std::string user;
  Watch watch = Watch::None;  // If it is set, the process watches `cwd`, and runs no program.
};

// Not answered, and ignored if the job is over or has no terminal.
struct Resize {
  JobId job = 0;
  TerminalSize size;
};

// A job that waits for the code to call a tool, and is then connected to the caller. The call is
// its tool's name and its arguments, a line each. Answered by Started.
struct Accept {
  JobId job = 0;
};

// A job that takes the output which belongs to no other job. Answered by Backlog.
struct Collect {
  JobId job = 0;
};

// A job that reads a package layer, which replaces the previous one. Answered by Exited. A VM gets
// a file system. Other sandboxes get an archive of one folder, and the size of its files.
inline constexpr const char* kLayerInArchive = "layer";
struct Install {
  JobId job = 0;
  Registry registry = Registry::PyPi;
  uint64_t size = 0;
};

// A job that waits for the code to look up a name or to dial. Answered by EgressRequest. After an
// EgressDecision that grants a connection, the job's streams carry that connection.
struct AwaitEgress {
  JobId job = 0;
};

// Not answered. It tells whether the name exists, or the connection has been made.
struct EgressDecision {
  JobId job = 0;
  bool is_granted = false;
};

// A job that connects to a port on the guest's loopback. Answered by Started, or else by Exited.
struct Dial {
  JobId job = 0;
  uint16_t port = 0;
  bool is_udp = false;
  uint32_t wait_ms = 0;  // How long to wait for the code to start listening.
};

// Not answered, and ignored if the job is over. A cell is interrupted, and any other job ended.
struct Stop {
  JobId job = 0;
  uint8_t signal = 0;  // For a Spawn: send just this. For a connection: reset it.
};

// Not answered. A guest's clock also counts time that it waited for the host's CPU, and the host
// cannot tell one job from another. So a job is ended only when both find it past its limit: the
// host sends this once the whole sandbox has used that much since the job began.
struct LimitCpu {
  JobId job = 0;
  uint64_t limit_us = 0;
};

// Not answered. Moves a job's deadline by the time that it has waited for the host's CPU.
struct Postpone {
  JobId job = 0;
  uint64_t by_us = 0;
};

// A job that exits with 1 if a session has any process besides its interpreters, and else with 0.
struct FindProcesses {
  JobId job = 0;
};

// Not answered. Ends a session's interpreters, and all that they started.
struct Reset {
  Language language = Language::Python;
  std::optional<std::string> context;  // Nothing for all.
};

using HostMessage =
    std::variant<Hello, Limits, Prepare, Quiesce, Attach, Connect, Preload, Run, Unpack, Pack, List,
                 Open, Cell, Spawn, Accept, Collect, Install, AwaitEgress, EgressDecision, Dial,
                 Stop, LimitCpu, Postpone, FindProcesses, Reset, ActOnPath, Resize, Mount, Enter,
                 PackSystem, SaveFiles, RestoreFiles, FindConnecting>;

// The messages that carry none of the user's code or files.
using SetUpMessages = std::variant<Hello, Limits, Prepare, Quiesce, Attach, Connect, Mount, Enter>;

// From the guest.

struct Done {};

// The agent itself has failed, and the guest is of no more use.
struct Failed {
  std::string message;
};

// Whether a TCP handshake may have been under way since Quiesce, or since the last such answer.
struct Connecting {
  bool is_possible = false;
};

struct Entered {
  Folders folders;
  std::string refusal;  // What is wrong with the user or the folder, or "".
};

struct Preloaded {
  std::string side_effect;  // The side effect by which a program could detect the preload, or "".
};

// The code's time counts from here.
struct Started {
  uint64_t ago_us = 0;
  uint32_t pid = 0;  // Only of a command.
};

enum class Ending : uint8_t { Exited, Signaled, Timeout, CpuLimit, OutOfMemory, Cancelled, Count };

struct Exited {
  Ending ending = Ending::Exited;
  uint8_t code = 0;  // The exit code, or the signal.
  uint64_t cpu_us = 0;
  uint64_t memory_peak_kb = 0;
};

struct ChangedFile {
  std::string path;
  uint64_t size = 0;
};

enum class Loss : uint8_t { None, DuringCell, BeforeCell, Count };

// What the code left behind.
struct Report {
  std::vector<ChangedFile> changed_files;
  bool more_files = false;
  bool cut_short = false;  // Children that held the output open were killed while still at work.
  Loss loss = Loss::None;  // Whether a session's interpreter died, and when.
  bool others_killed = false;  // Some process ran out of memory, but that did not end the job.
};

// The head and the tail of each stream, and its true size.
struct Backlog {
  std::string out, err;
  uint64_t out_size = 0, err_size = 0;
};

struct EgressRequest {
  std::string host;   // A name, or an address.
  uint16_t port = 0;  // Zero only asks whether the name exists.
};

using GuestMessage = std::variant<Done, Failed, Preloaded, Started, Exited, Report, Backlog,
                                  EgressRequest, Entered, Connecting>;

}  // namespace cloche::wire
