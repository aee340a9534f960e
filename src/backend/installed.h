// A program of the host's that a backend runs.
#pragma once

#include "image/store.h"

namespace cloche::backend {

struct Installed {
  // What it prints for --version is remembered, so that a run need not ask.
  static Task<Installed> at(fs::path path, const image::Store& cache);

  // The program itself, and where its libraries may be.
  [[nodiscard]] std::vector<std::string> paths() const;
  // The first two numbers after `key` in the banner.
  [[nodiscard]] std::optional<std::pair<int, int>> version_after(std::string_view key) const;

  fs::path program;
  std::string identity;  // Changes when the program does.
  std::string banner;
};

}  // namespace cloche::backend
