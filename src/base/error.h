// Faults: what Cloche could not do. What the user's code did is a value, never an exception.
#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/text.h"

namespace cloche {

// Sorted by what the caller should do about it.
enum class Fault : uint8_t {
  // Fix the input.
  InvalidRequest,
  InvalidConfig,
  Unauthenticated,
  Forbidden,
  NotFound,
  MethodNotAllowed,
  TooLarge,
  TooSlow,
  FileError,
  SessionEnded,
  RolledBack,
  PortInUse,
  PackageNotAllowed,
  PackageFailed,
  // Wait, and ask again. Nothing has run.
  Busy,
  QuotaExceeded,
  ShuttingDown,
  Unreachable,
  // Repair the host.
  MissingDependency,
  IsolationUnavailable,
  HostFailure,
  BuildFailed,
  AssetNotFound,
  DownloadFailed,
  ChecksumMismatch,
  BootFailed,
  // The sandbox or the server broke the protocol or died. The code may have run.
  GuestFailure,
  ConnectionLost,
};

// The stable name that JSON carries.
std::string_view name_of(Fault fault);
std::optional<Fault> find_fault(std::string_view name);

// The message is one line that names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message, int64_t retry_after = 0, int system_error = 0)
      : std::runtime_error(message),
        fault_(fault),
        retry_after_(retry_after),
        system_error_(system_error) {}
  [[nodiscard]] Fault fault() const { return fault_; }
  // The message without the remedy that `fail_system` adds, which is for the host's operator.
  [[nodiscard]] std::string_view cause() const;
  // Seconds, if waiting is the remedy; else 0.
  [[nodiscard]] int64_t retry_after() const { return retry_after_; }
  // The errno behind it; else 0.
  [[nodiscard]] int system_error() const { return system_error_; }

 private:
  Fault fault_;
  int64_t retry_after_;
  int system_error_;
};

// Whatever was thrown, as an Error.
Error as_error(const std::exception& exception);

template <class... Parts>
[[noreturn]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, cat(parts...));
}

// Rejects a request. The message names the field, its value and the remedy.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(Fault::InvalidRequest, parts...);
}

// Throws "cannot <action>: <errno's text>", with a remedy for the errors that have a usual one.
[[noreturn]] void fail_system(int error, std::string_view action);

// Returns the result of a system call, or throws if it failed. `action` is joined only then.
template <class Result, class... Parts>
Result check(Result result, const Parts&... action) {
  if (result < 0) {
    const int error = errno;
    fail_system(error, cat(action...));
  }
  return result;
}

std::string describe_errno(int error);

}  // namespace cloche
