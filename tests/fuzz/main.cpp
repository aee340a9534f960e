// The entry point for libFuzzer. FUZZ_TARGET names the target, and the first argument its corpus.
#include <algorithm>
#include <iostream>

#include "base/fd.h"
#include "targets.h"

namespace {
cloche::fuzz::Target chosen;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is libFuzzer's.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using namespace cloche;
  const auto targets = fuzz::all_targets();
  const char* name = getenv("FUZZ_TARGET");
  const auto found = std::ranges::find(targets, name != nullptr ? name : "", &fuzz::Target::name);
  if (found == targets.end()) {
    for (const auto& target : targets) std::cout << target.name << '\n';
    exit(name == nullptr ? 0 : 2);
  }
  chosen = *found;
  if (*argc < 2 || !fs::is_directory((*argv)[1])) return 0;
  for (size_t n = 0; n < chosen.seeds.size(); ++n) {
    const fs::path path = fs::path((*argv)[1]) / cat("seed-", n);
    fs::remove(path);
    write_file(path, chosen.seeds[n]);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  (void)chosen.accepts({bytes, size});
  return 0;
}
