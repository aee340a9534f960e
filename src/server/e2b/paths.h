// The calls of E2B's daemon that inspect, make, move and remove paths.
#pragma once

#include "server/core/session_files.h"
#include "server/e2b/request.h"

namespace cloche::server::e2b {

// E2B keeps a file's metadata in extended attributes, whose names start with `user.` and this.
inline constexpr std::string_view kMetadataPrefix = "e2b.";

// Throws FileError.
Task<boost::json::object> entry_at(Session& session, std::string user, std::string path);

}  // namespace cloche::server::e2b
