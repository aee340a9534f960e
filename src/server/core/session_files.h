// A session's files. They move in and out in pieces, so that their size costs no memory.
#pragma once

#include "sandbox/transfer.h"
#include "server/core/call.h"

namespace cloche::server {

Task<std::string> act_on(Session& session, wire::ActOnPath message);
Task<> write_files(Session& session, std::string user, ArchiveSource source);
// `wanted` needs no `disk_mb`.
Task<std::vector<Warning>> read_files(Session& session, DownloadSpec wanted, Streams& streams);
// `path` is absolute.
Task<> reply_with_file(Call& call, Session& session, std::string user, std::string path);

}  // namespace cloche::server
