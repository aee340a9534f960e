// The operator's settings: CLOCHE_* variables, then cloche.toml. docs/cli.md lists them.
#pragma once

#include <cstdint>
#include <string>

#include "base/fd.h"

namespace cloche {

struct Config {
  std::string cache_dir;
  int64_t cache_max_mb = 10 * 1024L;
  bool offline = false;

  int64_t max_memory_mb = 8 * 1024L;
  int64_t max_disk_mb = 64 * 1024L;
  int64_t max_cpus = 16;

  std::string qemu;
  bool kvm = true;
  std::string vmm_user = "nobody";
  bool allow_unjailed = false;

  fs::path file;  // Where the settings were looked for.
};

Config load_config();

}  // namespace cloche
