// A program installed on the host that a backend runs.
#pragma once

#include "store/store.h"

namespace cloche::backend {

struct Installed {
  // The program's --version output is cached, so that later runs need not execute it.
  static Task<Installed> at(fs::path path, const store::Store& cache);

  // The program itself, and where its libraries may be.
  [[nodiscard]] std::vector<std::string> paths() const;
  // The first two numbers after `key` in the banner.
  [[nodiscard]] std::optional<std::pair<int, int>> version_after(std::string_view key) const;

  fs::path program;
  std::string identity;  // Changes when the program does.
  std::string version_output;
};

}  // namespace cloche::backend
