#include "guest/limits/swap.h"

#include <sys/swap.h>
#include <unistd.h>

#include "base/codec.h"
#include "guest/files/private_paths.h"

namespace cloche::guest {
namespace {

// What mkswap writes: in the first page, a version and the last page's number, and a signature.
std::string swap_header(uint64_t bytes) {
  constexpr std::string_view kSignature = "SWAPSPACE2";
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::string header(kKiB, '\0');
  header += encode(uint32_t{1}) + encode(static_cast<uint32_t>((bytes / page) - 1));
  header.resize(page - kSignature.size());
  return header.append(kSignature);
}

}  // namespace

Swap::Swap(uint64_t megabytes) {
  const fs::path settings = private_path("/sys/block/zram0");
  const fs::path device = private_path("/dev/zram0");
  if (!fs::exists(settings)) {
    fail(Fault::GuestFailure,
         "this image's kernel has no zram, which swap_mb needs; build or import the image again");
  }
  write_file(settings / "disksize", cat(megabytes * kMiB));
  write_file(device, swap_header(megabytes * kMiB));
  write_file(private_path("/proc/sys/vm/page-cluster"), "0");  // Reading ahead gains nothing here.
  check(swapon(device.c_str(), 0), "turn swap on");
  statistics_ = open_file(settings / "mm_stat", O_RDONLY);
}

uint64_t Swap::used_bytes() const {
  const std::string line = read_at(statistics_.get(), 0, kKiB);
  auto numbers = split(line, ' ');
  std::erase(numbers, "");
  return parse_number<uint64_t>(numbers.at(2)).value_or(0);  // mem_used_total
}

}  // namespace cloche::guest
