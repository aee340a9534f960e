// Files into and out of a sandbox.
#pragma once

#include "engine/request.h"
#include "engine/streams.h"
#include "wire/link.h"

namespace cloche {

// Lists the request's files, and refuses what cannot be read or would not fit. It needs no sandbox.
wire::ArchiveWriter gather_uploads(const Request& request);

Task<> upload(wire::Link& link, const Request& request, wire::ArchiveWriter archive);

// Passes on only what the request asked for, within bounds. What the code made impossible, such
// as a file that it never wrote, goes to `warnings`.
Task<> download(wire::Link& link, const Request& request, Streams& streams,
                std::vector<std::string>& warnings);

}  // namespace cloche
