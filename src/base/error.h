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
  // Repair the host.
  MissingDependency,
  IsolationUnavailable,
  HostFailure,
  BuildFailed,
  BootFailed,
  // The sandbox broke the protocol or died. The code may have run.
  GuestFailure,
};

// The stable name that JSON carries.
std::string_view name_of(Fault fault);

// The message is one line that names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  [[nodiscard]] Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Parts>
[[noreturn]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, cat(parts...));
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
