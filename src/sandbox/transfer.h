// Moves files into and out of a sandbox.
#pragma once

#include "api/specs.h"
#include "api/streams.h"
#include "backend/backend.h"
#include "wire/link.h"

namespace cloche {

// What to take out of a sandbox.
struct DownloadSpec {
  std::vector<std::string> paths;
  wire::Selection selection = wire::Selection::Patterns;
  int64_t disk_mb = 0;  // The sandbox's disk size. An honest guest never sends more.
  wire::Folders folders;
  std::string user;
};

// Throws the error of a transfer that has failed, from its stderr and its exit code.
[[noreturn]] void fail_transfer(std::string_view said, int exit_code);

// These throw FileError for what the guest's file system refuses.

// `source` gives an archive piece by piece, and then "".
using ArchiveSource = std::function<Task<std::string>()>;
Task<> send_archive(wire::Link& link, ArchiveSource source, wire::Unpack message);
// Passes on only the files that were asked for. It also throws DownloadLimitError.
Task<> receive_archive(wire::Link& link, const DownloadSpec& wanted, Streams& streams,
                       std::vector<Warning>& warnings);
Task<std::vector<wire::Entry>> list_folder(wire::Link& link, wire::List message);
// Returns what the action wrote. It has no time limit, since moving a large tree is silent.
Task<std::string> act_on_path(wire::Link& link, wire::ActOnPath message);

// Is told how much has arrived so far, and may throw.
using CheckSize = std::function<void(uint64_t)>;
// Writes the whole system to `file` as a tar archive.
Task<> receive_system(wire::Link& link, int file, CheckSize check_size);
// Kills all of a session's code, and writes the files that it has changed to `file`.
Task<> receive_saved_files(wire::Link& link, int file, CheckSize check_size);
Task<> send_saved_files(wire::Link& link, int file);

// Sends a package layer to a running sandbox, where it replaces the last layer from that registry.
// Throws PackageFailed.
Task<> send_layer(wire::Link& link, wire::Registry registry, store::Entry layer,
                  const backend::Backend& backend, store::Store& cache, Progress progress);

// The last two are for a run, and bound the time of the whole transfer.

Task<> upload(wire::Link& link, const RunSpec& run, wire::ArchiveWriter archive);
// A failure that the code caused, such as a file that it never wrote, goes to `warnings`.
Task<> download(wire::Link& link, const RunSpec& run, const wire::Folders& folders,
                Streams& streams, std::vector<Warning>& warnings);

}  // namespace cloche
