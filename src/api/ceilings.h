#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "net/access.h"

namespace cloche {

// The operator's upper bounds on what a request may ask for.
struct Ceilings {
  int64_t max_timeout = 3600;
  int64_t max_memory_mb = 8 * 1024L;
  int64_t max_disk_mb = 64 * 1024L;
  int64_t max_cpus = 16;
  int64_t max_lifetime = 86'400;  // Of a session, in seconds.
  int64_t max_guest_connections = 1024;
  bool allow_network = true;
  bool allow_root = true;
  bool allow_unlisted = true;            // Packages, as with --no-validation.
  std::optional<bool> allow_ports;       // If it is not set, only a server on TCP forbids them.
  std::optional<bool> allow_registries;  // Likewise.
  std::optional<net::Secrets> secrets;   // The operator's. Not set if a server will look them up.
  // The backends that a request may name. If it is not set, only a shared server forbids any.
  std::optional<std::vector<std::string>> backends;
  std::vector<std::string> allowed_pulls;  // Patterns of the container images that a key may pull.
  // What a sandbox gets that E2B's clients ask for.
  bool e2b_internet = false;
  int64_t e2b_memory_mb = 1024, e2b_disk_mb = 2048;
  bool is_disk_set = false;  // If not, a server lowers `max_disk_mb` to suit its disk.
};
inline const Ceilings kHighestCeilings{3600, 512 * 1024L, 4096 * 1024L, 128, 365 * 86'400L, 4096};

}  // namespace cloche
