// Files into and out of a sandbox.
#pragma once

#include "engine/request.h"
#include "engine/streams.h"
#include "wire/link.h"

namespace cloche {

// These three throw FileError for what the guest's file system refuses.

// `source` gives an archive piece by piece, and then "".
using ArchiveSource = std::function<Task<std::string>()>;
Task<> send_archive(wire::Link& link, ArchiveSource source, bool like_open);
// Passes on only what `request.download` asks for. It throws TooMuch past `request.disk_mb`.
Task<> receive_archive(wire::Link& link, const Request& request, wire::Selection selection,
                       Streams& streams, std::vector<std::string>& warnings);
Task<std::vector<wire::Entry>> list_folder(wire::Link& link, std::string path, bool recursive);

// Into a running sandbox, in the place of its last one from that registry. Throws PackageFailed.
Task<> send_layer(wire::Link& link, const Request& request, int layer);
// The same for a backend that cannot mount one, from the folder that it was unpacked to.
Task<> send_layer(wire::Link& link, const Request& request, fs::path folder);

// The rest are for a run.

// Lists the request's files, and refuses what cannot be read or would not fit. It needs no sandbox.
wire::ArchiveWriter gather_uploads(const Request& request);

Task<> upload(wire::Link& link, const Request& request, wire::ArchiveWriter archive);

// What the code made impossible, such as a file that it never wrote, goes to `warnings`.
Task<> download(wire::Link& link, const Request& request, Streams& streams,
                std::vector<std::string>& warnings);

}  // namespace cloche
