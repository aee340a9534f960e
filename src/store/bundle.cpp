#include "store/bundle.h"

#include "base/error.h"
#include "base/hash.h"
#include "store/host_command.h"

namespace cloche::store {
namespace {

Task<> run_zstd(const char* mode, int from, int to) {
  const Fd input = reopen(from);
  Filter zstd{"zstd", {mode, "--quiet", "--stdout"}, input.get(), to};
  const auto problem = co_await run_for_error(std::move(zstd));
  if (problem) fail(Fault::HostFailure, *problem, "; check the room on that disk");
}

Task<std::string> checksum_off_thread(int file) {
  std::string checksum;
  co_await off_thread([&] { checksum = checksum_of_file(file); });
  co_return checksum;
}

}  // namespace

Task<std::string> write_bundle(const Entry& entry, Names names, fs::path folder,
                               std::string prefix) {
  std::string list;
  for (const auto& name : names) {
    const std::string part = cat(prefix, name, ".zst");
    const Fd file = open_file(folder / part, O_RDWR | O_CREAT | O_TRUNC);
    co_await run_zstd("-T0", entry.file(name), file.get());
    const std::string checksum = co_await checksum_off_thread(file.get());
    list += cat(checksum, "  ", part, '\n');
  }
  co_return list;
}

std::string checksum_in(std::string_view list, std::string_view part) {
  for (const auto line : split(list, '\n')) {
    const auto checksum = line.substr(0, line.find(' '));
    if (is_digest(checksum) && trim(line.substr(checksum.size())) == part)
      return std::string(checksum);
  }
  return "";
}

Task<> verify(int file, std::string checksum, std::string label, std::string remedy) {
  const std::string found = co_await checksum_off_thread(file);
  if (found == checksum) co_return;
  fail(Fault::ChecksumMismatch, label, " is damaged: its SHA-256 is ", found, ", not ", checksum,
       "; ", remedy);
}

Task<Files> read_bundle(const Store& store, const Bundle& bundle, Names names) {
  Files files;
  for (const auto& name : names) {
    const std::string part = cat(bundle.prefix, name, ".zst");
    const std::string checksum = checksum_in(bundle.list, part);
    if (checksum.empty())
      fail(Fault::ChecksumMismatch, "there is no checksum for ", part, "; ", bundle.remedy);
    const Fd packed = co_await bundle.fetch(part);
    co_await verify(packed.get(), checksum, part, bundle.remedy);
    files[name] = store.unnamed_file();
    co_await run_zstd("--decompress", packed.get(), files[name].get());
  }
  co_return files;
}

}  // namespace cloche::store
