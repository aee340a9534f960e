// What a run did. docs/cli.md describes each field.
#pragma once

#include "api/warning.h"
#include "base/capture.h"
#include "base/clock.h"
#include "base/text.h"
#include "jail/isolation.h"
#include "net/access.h"
#include "wire/messages.h"

namespace cloche {

enum class Status : uint8_t { Exited, Signaled, Timeout, CpuLimit, OutOfMemory, Cancelled };
enum class Start : uint8_t { None, Boot, Snapshot, Pool };

inline constexpr auto kStatusNames = std::to_array<std::string_view>(
    {"exited", "signaled", "timeout", "cpu_limit", "out_of_memory", "cancelled"});
constexpr std::string_view name_of(Status status) {
  return kStatusNames.at(static_cast<size_t>(status));
}

constexpr std::string_view name_of(Start start) {
  constexpr auto kNames = std::to_array<std::string_view>({"none", "boot", "snapshot", "pool"});
  return kNames.at(static_cast<size_t>(start));
}

inline std::string cpu_limit_reason(double seconds) {
  return cat("out of CPU time: the limit is ", seconds, " s (cpu_seconds)");
}
inline std::string memory_limit_reason(uint64_t megabytes) {
  return cat("out of memory: the limit is ", megabytes, " MB (memory_mb)");
}

// The state of a session's interpreter after a cell.
enum class InterpreterState : uint8_t { None, Kept, Lost, RolledBack };

struct Exception {
  std::string name;  // Empty if there was none.
  std::string message;
  std::string traceback;
};

struct Variable {
  std::string name, type, text;
};

struct Timing {
  Duration queue{}, setup{}, boot{}, execute{}, total{};
};

struct Result {
  std::string id;
  Status status = Status::Exited;
  int exit_code = 0;
  std::string reason;  // Why the code was ended, unless it exited by itself.
  Capture out, err;
  std::optional<std::string> value;
  Exception exception;
  std::vector<std::string> displays;  // As the guest wrote them, which should be JSON.
  std::vector<Variable> variables;
  InterpreterState state = InterpreterState::None;
  wire::Loss loss = wire::Loss::None;
  std::vector<wire::ChangedFile> changed_files;
  std::vector<net::Denial> denied;
  std::vector<net::PortMapping> exposed_ports;
  std::vector<Warning> warnings;

  Start start = Start::None;
  Timing timing;
  Duration cpu{};
  uint64_t memory_peak_kb = 0;
  Duration host_cpu{};  // Of the whole sandbox, as the host counts it.
  uint64_t host_memory_peak_kb = 0;
  Isolation isolation;

  [[nodiscard]] bool ok() const { return status == Status::Exited && exit_code == 0; }
  template <class... Parts>
  void warn(WarningCode code, const Parts&... parts) {
    warnings.push_back({code, cat(parts...)});
  }
  void cancel() {
    status = Status::Cancelled;
    exit_code = 130;
    reason = "cancelled";
  }
};

}  // namespace cloche
