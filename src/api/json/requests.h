// Turns the JSON of each kind of request into a valid spec. All of these throw InvalidRequest.
#pragma once

#include <boost/json/object.hpp>

#include "api/specs.h"

namespace cloche {

// A field that `object` leaves out is as in `defaults`.
RunSpec run_from(const boost::json::object& object, RunSpec defaults, const Ceilings& ceilings);
JudgeSpec judge_from(const boost::json::object& object, RunSpec defaults, const Ceilings& ceilings);
SessionSpec session_from(const boost::json::object& object, const Ceilings& ceilings);
CellSpec cell_from(const boost::json::object& object, const SessionSpec& session,
                   const Ceilings& ceilings);
CommandSpec command_from(const boost::json::object& object, const SessionSpec& session,
                         const Ceilings& ceilings);
// The session's sandbox, with the packages to add in the place of its own.
SandboxSpec installation_from(const boost::json::object& object, const SessionSpec& session,
                              const Ceilings& ceilings);
net::Outgoing network_from(const boost::json::object& object, const SessionSpec& session,
                           const Ceilings& ceilings);

}  // namespace cloche
