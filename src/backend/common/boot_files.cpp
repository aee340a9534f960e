#include "backend/common/boot_files.h"

#include <unistd.h>

#include <set>

#include "base/process.h"
#include "store/host_command.h"

namespace cloche::backend {
namespace {

// Appends a member in the kernel's "newc" cpio format: a magic number, 13 hexadecimal fields, the
// name, and the content, with the last two padded to four bytes.
void add_member(std::string& archive, const std::string& name, mode_t mode,
                std::string_view content = {}) {
  const auto pad = [&] { archive.resize((archive.size() + 3) / 4 * 4); };
  const std::array<size_t, 13> fields = {0, mode,           0, 0, 1, 0, content.size(), 0, 0, 0,
                                         0, name.size() + 1};
  archive += "070701";
  for (const size_t value : fields) {
    std::array<char, 17> digits{};
    archive.append(digits.data(), snprintf(digits.data(), digits.size(), "%08zx", value));
  }
  archive += name + '\0';
  pad();
  archive += content;
  pad();
}

}  // namespace

Fd make_initramfs(const store::Entry& image, const Assets& assets) {
  constexpr std::string_view kPrefix = "guest/";
  // The kernel unpacks archives that follow one another.
  const int modules = image.file("modules");
  std::string archive = read_at(modules, 0, status_of(modules).st_size);
  std::set<fs::path> folders;
  for (const auto& [name, content] : assets.files) {
    if (!name.starts_with(kPrefix)) continue;
    const fs::path path = name.substr(kPrefix.size());
    fs::path folder;
    for (const auto& part : path.parent_path()) {
      folder /= part;
      if (folders.insert(folder).second) add_member(archive, folder, S_IFDIR | 0755);
    }
    add_member(archive, path, S_IFREG | 0755, content);
  }
  add_member(archive, "TRAILER!!!", 0);
  return sealed_file("initramfs", archive);
}

// These turn off the features that monitor a long-lived machine, and security modules with no
// policy here. Huge pages would make each clone copy far more than it uses.
std::string kernel_options() {
  return "quiet panic=-1 cryptomgr.notests audit=0 psi=0 nowatchdog lsm=landlock,yama "
         "transparent_hugepage=madvise";
}

// The file has no name, so no other user can open it, whatever its mode.
Fd file_for_vmm(const store::Store& cache) {
  Fd file = cache.unnamed_file();
  check(fchmod(file.get(), 0666), "prepare a file for the VM");
  return file;
}

void protect(store::Files& files) {
  for (auto& [name, file] : files) {
    check(fchmod(file.get(), 0444), "protect a checkpoint");
    file = reopen(file.get());
  }
}

Task<> format_scratch(int file, uint32_t megabytes) {
  // Inode tables take a sixty-fourth of the disk.
  const uint64_t size = (uint64_t{megabytes} + (megabytes / 32) + 64) * kMiB;
  check(ftruncate(file, static_cast<off_t>(size)), "make a scratch disk");
  // With no journal and no spare superblocks, the disk starts as a few hundred kilobytes.
  const store::Filter mkfs{require_program("mkfs.ext4", "e2fsprogs"),
                           {"-q", "-F", "-b", "4096", "-i", "16384", "-m", "0", "-O",
                            "^has_journal,^resize_inode,sparse_super2", "-E",
                            "lazy_itable_init=1,num_backup_sb=0", path_of(STDIN_FILENO)},
                           file};
  const auto failure = co_await store::run_for_error(mkfs);
  if (!failure) co_return;
  fail(Fault::HostFailure, "cannot make a scratch disk (", *failure,
       "); make room on the cache's disk");
}

Task<> copy_disk(int from, int to) {
  const auto copy = [=] { copy_sparse(reopen(from).get(), to, "a scratch disk in the cache"); };
  if (bytes_used_by(from) < 2 * kMiB) co_return copy();
  co_await off_thread(copy);
}

}  // namespace cloche::backend
