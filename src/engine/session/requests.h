// What can be asked of a session, and its JSON forms. docs/sessions.md describes them.
#pragma once

#include "engine/request_json.h"

namespace cloche {

struct Tool {
  std::string name;
  std::string signature = "(*args, **kwargs)";  // As Python writes one.
  std::string description;
};

struct SessionRequest {
  // The machine, and the defaults of its cells.
  Request request;
  double idle_timeout = 3600;
  double max_lifetime = 0;
  std::vector<Tool> tools;
  bool rolls_back = false;  // After a cell that meets a limit, or loses its interpreter.
};

// Its `args` are the whole command line.
struct CommandRequest : Submission {
  std::string cwd = std::string(wire::kHome);
  bool has_input = false;
  bool background = false;
  std::string peer;  // Who asked for it.
};

// These validate too, and throw InvalidRequest.
SessionRequest session_request_from(const boost::json::object& object, const Ceilings& ceilings);
Submission cell_from(const boost::json::object& object, const SessionRequest& session,
                     const Ceilings& ceilings);
Request installation_from(const boost::json::object& object, const SessionRequest& session,
                          const Ceilings& ceilings);
CommandRequest command_from(const boost::json::object& object, const SessionRequest& session,
                            const Ceilings& ceilings);

}  // namespace cloche
