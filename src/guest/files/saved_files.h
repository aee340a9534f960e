// The files of a saved session: all that its code can have changed, apart from /dev/shm and /run.
//
// This format is stored, so every later release must read it. It is a series of parts, each a
// 32-bit size and then an encoded SavedPart (see base/codec.h). A folder comes before its entries,
// and a file's extents follow the file. The host never parses it.
#pragma once

#include <set>
#include <variant>
#include <vector>

#include "base/fd.h"

namespace cloche::guest {

struct SavedNode {
  std::string path;   // Absolute.
  uint32_t mode = 0;  // As st_mode, with the type.
  uint32_t uid = 0, gid = 0;
  int64_t modified_seconds = 0, modified_nanoseconds = 0;
  uint64_t size = 0;
  // What a symbolic link says. For a file, the earlier path of which it is a hard link, or "".
  std::string target;
  // All of a folder's entries. One that has no node of its own is as in the image.
  std::vector<std::string> names;
};

// What no extent covers is zeros.
struct SavedExtent {
  uint64_t offset = 0;
  std::string bytes;
};

struct SavedEnd {};

using SavedPart = std::variant<SavedNode, SavedExtent, SavedEnd>;

// What an overlay has in its upper layer.
struct OverlayChanges {
  std::set<fs::path> paths;
  std::set<fs::path> moved_folders;  // Their entries come from another place in the image.
};

// These two are for a child of the agent. The first writes to stdout, and may change the modes of
// files in order to read them. `changes` is null for a sandbox without root.
void save_files(const OverlayChanges* changes);
void restore_files();

}  // namespace cloche::guest
