// What the host and the agent say to each other. docs/architecture.md shows the conversation.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace cloche::wire {

inline constexpr uint32_t kVersion = 1;
inline constexpr std::string_view kHome = "/home/user";

// How long an interpreter may take to reach the code's first line before its time counts anyway.
inline constexpr uint32_t kStartAllowanceSeconds = 30;

// How much its children may still write once a program has ended.
inline constexpr uint64_t kLateOutputBytes = 8UL * 1024 * 1024;

enum class Language : uint8_t { Python, JavaScript, TypeScript, Shell, Count };

// A job is a guest process whose descriptors 0, 1 and 2 are streams. The host picks its number.
using JobId = uint32_t;
using StreamId = uint32_t;
enum class Stdio : uint8_t { In, Out, Err };
constexpr StreamId stream_of(JobId job, Stdio stdio) {
  return (job * 4) + static_cast<StreamId>(stdio);
}

// From the host. The first four are each answered by Done.

// Opens a connection, and makes this guest differ from its clones.
struct Hello {
  uint32_t version = kVersion;
  std::string entropy;
  int64_t unix_nanoseconds = 0;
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

  bool operator==(const Limits&) const = default;
};

// Starts an interpreter, and leaves it waiting for its program. What an earlier one left goes.
struct Prepare {
  Language language = Language::Python;
  bool warm = false;  // Also read the files that most programs need into the page cache.
};

// Ends the connection with nothing in flight. The agent then waits for a new Hello.
struct Rest {};

// A job that runs code. Answered by Started, Exited and Report.
struct Run {
  JobId job = 0;
  Language language = Language::Python;
  std::string code;
  std::vector<std::string> args;
  std::vector<std::string> env;  // NAME=VALUE
  uint64_t timeout_us = 0;
  uint64_t cpu_limit_us = 0;
};

// A job that reads an archive, whose names are relative to the root. Answered by Exited.
struct Unpack {
  JobId job = 0;
};

// A job that writes an archive of what the patterns select. Answered by Exited.
struct Pack {
  JobId job = 0;
  std::vector<std::string> patterns;
};

using Order = std::variant<Hello, Limits, Prepare, Rest, Run, Unpack, Pack>;

// From the guest.

struct Done {};

// The agent itself has failed, and the guest is of no more use.
struct Failed {
  std::string message;
};

// The code's time counts from here.
struct Started {};

enum class Ending : uint8_t { Exited, Signaled, Timeout, CpuLimit, OutOfMemory, Count };

struct Exited {
  Ending ending = Ending::Exited;
  uint8_t code = 0;  // The exit code, or the signal.
  uint64_t cpu_us = 0;
  uint64_t memory_peak_kb = 0;
};

struct Exception {
  std::string name;  // Empty if there was none.
  std::string message;
  std::string traceback;
};

struct ChangedFile {
  std::string path;
  uint64_t size = 0;
};

// What the code left behind, once all of its processes are gone.
struct Report {
  Exception exception;
  std::vector<ChangedFile> changed_files;
  bool more_files = false;
  bool cut_short = false;  // Children that held the output open were killed while still at work.
};

using Reply = std::variant<Done, Failed, Started, Exited, Report>;

}  // namespace cloche::wire
