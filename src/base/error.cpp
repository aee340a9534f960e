#include "base/error.h"

#include <algorithm>
#include <system_error>

namespace cloche {
namespace {

constexpr auto kFaultNames = std::to_array<std::pair<Fault, std::string_view>>({
    {Fault::InvalidRequest, "invalid_request"},
    {Fault::InvalidConfig, "invalid_config"},
    {Fault::Unauthenticated, "unauthenticated"},
    {Fault::Forbidden, "forbidden"},
    {Fault::NotFound, "not_found"},
    {Fault::MethodNotAllowed, "method_not_allowed"},
    {Fault::TooLarge, "too_large"},
    {Fault::TooSlow, "too_slow"},
    {Fault::FileError, "file_error"},
    {Fault::SessionEnded, "session_ended"},
    {Fault::RolledBack, "rolled_back"},
    {Fault::PortInUse, "port_in_use"},
    {Fault::PackageNotAllowed, "package_not_allowed"},
    {Fault::PackageFailed, "package_failed"},
    {Fault::Busy, "busy"},
    {Fault::QuotaExceeded, "quota_exceeded"},
    {Fault::ShuttingDown, "shutting_down"},
    {Fault::Unreachable, "unreachable"},
    {Fault::MissingDependency, "missing_dependency"},
    {Fault::IsolationUnavailable, "isolation_unavailable"},
    {Fault::HostFailure, "host_failure"},
    {Fault::BuildFailed, "build_failed"},
    {Fault::AssetNotFound, "asset_not_found"},
    {Fault::DownloadFailed, "download_failed"},
    {Fault::ChecksumMismatch, "checksum_mismatch"},
    {Fault::BootFailed, "boot_failed"},
    {Fault::GuestFailure, "guest_failure"},
    {Fault::ConnectionLost, "connection_lost"},
});

std::string_view remedy_for(int error) {
  if (error == ENOSPC || error == EDQUOT) return "; make room on that disk";
  return error == EMFILE ? "; raise `ulimit -n`, or run fewer sandboxes at once" : "";
}

}  // namespace

std::string_view name_of(Fault fault) {
  return std::ranges::find(kFaultNames, fault, [](auto& pair) { return pair.first; })->second;
}

std::optional<Fault> find_fault(std::string_view name) {
  for (const auto& [fault, spelling] : kFaultNames) {
    if (spelling == name) return fault;
  }
  return std::nullopt;
}

std::string_view Error::cause() const {
  const std::string_view message = what();
  const std::string_view remedy = remedy_for(system_error_);
  return message.substr(0, message.size() - (message.ends_with(remedy) ? remedy.size() : 0));
}

// Libraries report the system's errors in types of their own.
Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  const std::string message = printable(exception.what());
  const auto* system = dynamic_cast<const std::system_error*>(&exception);
  const int number = system != nullptr ? system->code().value() : 0;
  return {Fault::HostFailure, cat(message, remedy_for(number)), 0, number};
}

std::string describe_errno(int error) { return std::generic_category().message(error); }

void fail_system(int error, std::string_view action) {
  throw Error(Fault::HostFailure,
              cat("cannot ", action, ": ", describe_errno(error), remedy_for(error)), 0, error);
}

}  // namespace cloche
