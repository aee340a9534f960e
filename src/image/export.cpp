#include "image/export.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/scope_exit.h"
#include "base/toml_file.h"
#include "image/builder.h"
#include "image/chore.h"
#include "image/parcel.h"

namespace cloche::image {
namespace {

constexpr const char* kDescription = "cloche-image.toml";
constexpr size_t kLargestModules = 64 * kMiB;  // They are read into memory at each boot.

// By way of stdout, so that the archive's names and links mean nothing to the host.
Task<Fd> member_of(const Store& store, int archive, std::string name, std::string label) {
  const Fd input = reopen(archive);
  Fd member = store.unnamed_file();
  Filter tar{"tar", {"-xOf", "-", "--occurrence", name}, input.get(), member.get()};
  const auto problem = co_await failure_of(std::move(tar));
  if (!problem) co_return member;
  fail(Fault::ChecksumMismatch, "cannot read ", name, " in ", label, " (", *problem,
       "); copy the file again, and check the room on the cache's disk");
}

}  // namespace

Task<std::string> export_image(const Store& store, const Entry& image, fs::path path) {
  const fs::path draft = cat(path, '.', getpid());
  const Fd file(open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file || fs::is_directory(path)) {
    const int error = file ? EISDIR : errno;
    if (file) unlink(draft.c_str());
    fail(Fault::InvalidRequest, "cannot write ", quote(path.native()), ": ", describe_errno(error),
         "; give the path of a file");
  }
  const ScopeExit clear([&] { unlink(draft.c_str()); });
  const Workspace work = store.workspace();
  const Names names = Recipe().files();
  const std::string list = co_await wrap(image, names, work.path(), "");
  write_file(work.path() / "SHA256SUMS", list);
  write_file(work.path() / kDescription, cat("version = ", TomlFile::kVersion,
                                             "\narchitecture = \"", own_architecture(), "\"\n"));
  Filter tar{"tar",
             {"-cf", "-", "--format=gnu", "--owner=0", "--group=0", "--mode=644", "--mtime=@0",
              "-C", work.path(), kDescription, "SHA256SUMS"},
             -1,
             file.get()};
  for (const auto& name : names) tar.arguments.push_back(name + ".zst");
  const auto problem = co_await failure_of(std::move(tar));
  if (problem) fail(Fault::HostFailure, *problem, "; check the room on that disk");
  check(fsync(file.get()), "write ", quote(path.native()));
  check(rename(draft.c_str(), path.c_str()), "write ", quote(path.native()));
  sync_path(fs::absolute(path).parent_path());
  co_return checksum_of_file(file.get());
}

Task<Files> read_exported(const Store& store, int archive, std::string label) {
  if (!read_at(archive, 0, 100).starts_with(cat(kDescription, '\0'))) co_return Files();
  Parcel parcel{.remedy = cat("copy ", label, " again")};
  parcel.fetch = [&](const std::string& part) { return member_of(store, archive, part, label); };
  const Fd text = co_await parcel.fetch(kDescription);
  TomlFile description(read_at(text.get(), 0, kChunk), label, Fault::InvalidRequest);
  const auto architecture = description.take<std::string>("architecture").value_or("");
  if (architecture != own_architecture()) {
    description.refuse(cat("it is for ", quote(architecture), "; export it on a host that is ",
                           own_architecture(), " too"));
  }
  const Fd list = co_await parcel.fetch("SHA256SUMS");
  parcel.list = read_at(list.get(), 0, kChunk);
  const Names names = Recipe().files();
  Files files = co_await unwrap(store, parcel, names);
  if (std::cmp_greater(status_of(files["modules"].get()).st_size, kLargestModules))
    description.refuse("its kernel modules are far too large; do not trust it");
  co_return files;
}

}  // namespace cloche::image
