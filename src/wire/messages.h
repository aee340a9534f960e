// What the host and the agent say to each other. docs/architecture.md shows the conversation.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace cloche::wire {

inline constexpr uint32_t kVersion = 1;
inline constexpr std::string_view kHome = "/home/user";
inline constexpr uint32_t kUser = 1000;  // Also the group.

inline constexpr uint32_t kUsualStackMb = 8;

inline constexpr const char* kScratch = "/run/scratch";

// How long an interpreter may take to reach the code's first line before its time counts anyway.
inline constexpr uint32_t kStartAllowanceSeconds = 30;

// How long a cell may take to end once it is told to.
inline constexpr uint32_t kCellOvertimeSeconds = 30;
// How much its children may still write once a program has ended.
inline constexpr uint64_t kLateOutputBytes = 8UL * 1024 * 1024;

enum class Language : uint8_t { Python, JavaScript, TypeScript, Shell, Count };

enum class Registry : uint8_t { PyPi, Npm, Count };
constexpr std::string_view name_of(Registry registry) {
  return registry == Registry::PyPi ? "pypi" : "npm";
}

// A job is a piece of work in the guest, with a stream in and three out. The host picks its number.
using JobId = uint32_t;
using StreamId = uint32_t;
// Notes are what a runner says about the code: fields that each end in a NUL. The first is `value`,
// `exception`, `variable` or `display`, and it is followed by one, three, three or one more.
enum class Stdio : uint8_t { In, Out, Err, Notes };
inline constexpr auto kOutputs = std::to_array({Stdio::Out, Stdio::Err, Stdio::Notes});
constexpr StreamId stream_of(JobId job, Stdio stdio) {
  return (job * 4) + static_cast<StreamId>(stdio);
}

// From the host. The first six are each answered by Done.

// Opens a connection, and makes this guest differ from its clones.
struct Hello {
  uint32_t version = kVersion;
  std::string entropy;
  int64_t unix_nanoseconds = 0;
  bool is_copy = false;  // Of a session, whose interpreters have drawn random numbers already.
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

  bool operator==(const Limits&) const = default;
};

// Starts an interpreter, and leaves it waiting for its program. What an earlier one left goes.
struct Prepare {
  Language language = Language::Python;
  bool warm = false;  // Also read the files that most programs need into the page cache.
};

// After this and its answer, neither side sends a byte before a new Hello, and no job's time
// counts. So the guest can be saved, and each copy can take the connection up again.
struct Rest {
  bool settles = false;  // First let the kernel finish what every clone would have to do.
};

// Mounts the layer of packages that is on the disk named after the registry.
struct Attach {
  Registry registry = Registry::PyPi;
};

// From now on the guest has names and routes, and what the code asks of them waits for a Catch.
struct Connect {
  std::string extra_ca;
};

// Has the prepared Python do some imports, and go on waiting. Answered by Preloaded.
struct Preload {
  std::string code;
  bool is_trusted = false;  // They are of libraries whose ways the runner knows.
};

// A job that runs code. Answered by Started, Exited and Report.
struct Run {
  JobId job = 0;
  Language language = Language::Python;
  std::string code;
  std::vector<std::string> args;
  std::vector<std::string> env;  // NAME=VALUE
  uint64_t timeout_us = 0;
};

// A transfer that fails exits with its errno, and says why on stderr.

// A job that reads an archive, whose names are relative to the root. Answered by Exited.
struct Unpack {
  JobId job = 0;
  bool like_open = false;  // Follow links and heed permissions, as the code's own writes would.
};

enum class Selection : uint8_t { Patterns, Tree, File, Count };

// A job that writes an archive of what the patterns select, or of one path. Answered by Exited.
struct Pack {
  JobId job = 0;
  std::vector<std::string> patterns;
  Selection selection = Selection::Patterns;
};

inline constexpr size_t kLargestListing = 8UL * 1024 * 1024;

// A job that writes a folder's entries, encoded as one vector. Answered by Exited.
struct List {
  JobId job = 0;
  std::string path;
  bool recursive = false;
};

// Makes the guest a session, and starts its first interpreter. Answered by Done.
struct Open {
  Language language = Language::Python;
  std::vector<std::string> env;
  std::string tools;  // The name, signature and description of each, all followed by NULs.
};

// A job that runs code in an interpreter that stays. Answered as Run is.
struct Cell {
  JobId job = 0;
  Language language = Language::Python;
  uint32_t number = 0;  // Zero runs nothing, and asks for all of the variables.
  std::string code;
  std::string input;
  std::vector<std::string> env;
  uint64_t timeout_us = 0;
};

// A job that runs a program in a session. Answered as Run is.
struct Spawn {
  JobId job = 0;
  std::vector<std::string> argv;
  std::string cwd;
  std::vector<std::string> env;
  uint64_t timeout_us = 0;
};

// A job that waits for the code to call a tool, and is then joined to the caller. The call is its
// tool's name and its arguments, a line each. Answered by Started.
struct Accept {
  JobId job = 0;
};

// A job that takes the output which belongs to no other job. Answered by Backlog.
struct Collect {
  JobId job = 0;
};

// A job that reads a layer of packages, and puts it in the place of the last. Answered by Exited. A
// VM gets a file system. Other sandboxes get an archive of one folder, and the size of its files.
inline constexpr const char* kLayerInArchive = "layer";
struct Install {
  JobId job = 0;
  Registry registry = Registry::PyPi;
  uint64_t size = 0;
};

// A job that waits for the code to look up a name or to dial. Answered by Wanted. After a Verdict
// that grants a connection, the job is joined to it.
struct Catch {
  JobId job = 0;
};

// Not answered. It tells whether the name exists, or the connection has been made.
struct Verdict {
  JobId job = 0;
  bool is_granted = false;
};

// A job that is joined to a port on the guest's loopback. Answered by Started, or else by Exited.
struct Dial {
  JobId job = 0;
  uint16_t port = 0;
  bool is_udp = false;
  uint32_t patience_ms = 0;  // For the code to start listening.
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

// Not answered. Ends a session's interpreter, and all that it started.
struct Reset {
  Language language = Language::Python;
};

using Order = std::variant<Hello, Limits, Prepare, Rest, Attach, Connect, Preload, Run, Unpack,
                           Pack, List, Open, Cell, Spawn, Accept, Collect, Install, Catch, Verdict,
                           Dial, Stop, LimitCpu, Postpone, FindProcesses, Reset>;

// These bring nothing of the user's to run or to unpack.
using SetUpOrders = std::variant<Hello, Limits, Prepare, Rest, Attach, Connect>;

// From the guest.

struct Done {};

// The agent itself has failed, and the guest is of no more use.
struct Failed {
  std::string message;
};

struct Preloaded {
  std::string objection;  // How a program could tell that it had not done them itself, if it could.
};

// The code's time counts from here.
struct Started {
  uint64_t ago_us = 0;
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
  Loss loss = Loss::None;  // Of a session's interpreter.
  bool others_killed = false;  // For want of memory, though the job itself ended otherwise.
};

// The head and the tail of each stream, and its true size.
struct Backlog {
  std::string out, err;
  uint64_t out_size = 0, err_size = 0;
};

struct Wanted {
  std::string host;   // A name, or an address.
  uint16_t port = 0;  // Zero only asks whether the name exists.
};

using Reply = std::variant<Done, Failed, Preloaded, Started, Exited, Report, Backlog, Wanted>;

}  // namespace cloche::wire
