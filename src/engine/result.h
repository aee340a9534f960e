// What a run did. docs/cli.md describes each field.
#pragma once

#include "engine/capture.h"
#include "jail/jail.h"
#include "wire/messages.h"

namespace cloche {

enum class Status : uint8_t { Exited, Signaled, Timeout, CpuLimit, OutOfMemory, Cancelled };
enum class Start : uint8_t { None, Boot, Snapshot, Pool };

constexpr std::string_view name_of(Status status) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"exited", "signaled", "timeout", "cpu_limit", "out_of_memory", "cancelled"});
  return kNames.at(static_cast<size_t>(status));
}

constexpr std::string_view name_of(Start start) {
  constexpr auto kNames = std::to_array<std::string_view>({"none", "boot", "snapshot", "pool"});
  return kNames.at(static_cast<size_t>(start));
}

inline constexpr std::string_view kIncompleteChanges =
    "changed_files is incomplete: the home holds too many files";

struct Timing {
  Duration queue{}, setup{}, boot{}, execute{}, total{};
};

struct Result {
  std::string id;
  Status status = Status::Exited;
  int exit_code = 0;
  std::string reason;  // Why the code was ended, unless it exited by itself.
  Capture out, err;
  wire::Exception exception;
  std::vector<wire::ChangedFile> changed_files;
  std::vector<std::string> warnings;

  Start start = Start::None;
  Timing timing;
  Duration cpu{};
  uint64_t memory_peak_kb = 0;
  jail::HostUsage host;
  Isolation isolation;

  [[nodiscard]] bool ok() const { return status == Status::Exited && exit_code == 0; }
  void cancel() {
    status = Status::Cancelled;
    exit_code = 130;
    reason = "cancelled";
  }
};

}  // namespace cloche
