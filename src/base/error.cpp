#include "base/error.h"

#include <system_error>

namespace cloche {

std::string_view name_of(Fault fault) {
  switch (fault) {
    case Fault::InvalidRequest: return "invalid_request";
    case Fault::InvalidConfig: return "invalid_config";
    case Fault::MissingDependency: return "missing_dependency";
    case Fault::IsolationUnavailable: return "isolation_unavailable";
    case Fault::HostFailure: return "host_failure";
    case Fault::BuildFailed: return "build_failed";
    case Fault::BootFailed: return "boot_failed";
    case Fault::GuestFailure: return "guest_failure";
  }
  return "unknown";
}

std::string describe_errno(int error) { return std::generic_category().message(error); }

void fail_system(int error, std::string_view action) {
  std::string_view remedy;
  if (error == ENOSPC || error == EDQUOT) remedy = "; make room on that disk";
  if (error == EMFILE) remedy = "; raise `ulimit -n`, or run fewer sandboxes at once";
  fail(Fault::HostFailure, "cannot ", action, ": ", describe_errno(error), remedy);
}

}  // namespace cloche
