#include "backend/qemu/host.h"

#include <thread>

#include "base/error.h"
#include "base/process.h"

namespace cloche::backend::qemu {
namespace {

uint64_t read_tsc() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return 0;
#endif
}

}  // namespace

Task<Installation> find_qemu(const store::Store& store, std::string name) {
  if (!name.empty() && !find_program(name))
    fail(Fault::MissingDependency, quote(name), " was not found; correct the setting `qemu`");
  if (name.empty()) name = kIsX86 ? "qemu-system-x86_64" : "qemu-system-aarch64";
  const fs::path path = require_program(name, kIsX86 ? "qemu-system-x86" : "qemu-system-arm");
  const Installed qemu = co_await Installed::at(path, store);
  const auto version = qemu.version_after("QEMU emulator version");
  if (!version || *version < std::pair(7, 2)) {
    fail(Fault::MissingDependency, quote(qemu.program.native()),
         " is not QEMU 7.2 or later; install that, or name it in the setting `qemu`");
  }
  co_return Installation{qemu, *version};
}

uint64_t measure_tsc_khz() {
  // Takes several readings, and keeps the one that was least delayed.
  const auto reading = [] {
    std::pair<uint64_t, Clock::time_point> best;
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < 8; ++i) {
      const uint64_t before = read_tsc();
      const auto now = Clock::now();
      if (const uint64_t spread = read_tsc() - before; spread < least) {
        least = spread;
        best = {before, now};
      }
    }
    return best;
  };
  const auto start = reading();
  std::this_thread::sleep_for(20ms);
  const auto end = reading();
  return (end.first - start.first) * 1'000'000 / ((end.second - start.second) / 1ns);
}

}  // namespace cloche::backend::qemu
