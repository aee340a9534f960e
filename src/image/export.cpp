#include "image/export.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/scope_exit.h"
#include "base/toml_file.h"
#include "image/builder.h"
#include "image/library.h"
#include "store/bundle.h"
#include "store/host_command.h"

namespace cloche::image {
namespace {

constexpr const char* kDescription = "cloche-image.toml";
constexpr size_t kLargestModules = 64 * kMiB;  // They are read into memory at each boot.

// Extracts through stdout, so that the archive's names and links cannot affect the host.
Task<Fd> extract_member(const store::Store& store, int archive, std::string name,
                        std::string label) {
  const Fd input = reopen(archive);
  Fd member = store.unnamed_file();
  store::Filter tar{"tar", {"-xOf", "-", "--occurrence", name}, input.get(), member.get()};
  const auto problem = co_await run_for_error(std::move(tar));
  if (!problem) co_return member;
  fail(Fault::ChecksumMismatch, "cannot read ", name, " in ", label, " (", *problem,
       "); copy the file again, and check the room on the cache's disk");
}

}  // namespace

Task<std::string> export_image(const store::Store& store, const store::Entry& image,
                               fs::path path) {
  if (has_changes(image))
    fail(
        Fault::InvalidRequest,
        "this image keeps only a session's changes; open a session on it, and commit that in full");
  const fs::path temporary = cat(path, '.', getpid());
  const Fd file(open(temporary.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file || fs::is_directory(path)) {
    const int error = file ? EISDIR : errno;
    if (file) unlink(temporary.c_str());
    fail(Fault::InvalidRequest, "cannot write ", quote(path.native()), ": ", describe_errno(error),
         "; give the path of a file");
  }
  const ScopeExit remove_temporary([&] { unlink(temporary.c_str()); });
  const store::Workspace work = store.workspace();
  const store::Names names = Recipe().files();
  const std::string list = co_await store::write_bundle(image, names, work.path(), "");
  write_file(work.path() / "SHA256SUMS", list);
  write_file(work.path() / kDescription, cat("version = ", TomlFile::kVersion,
                                             "\narchitecture = \"", own_architecture(), "\"\n"));
  store::Filter tar{"tar",
                    {"-cf", "-", "--format=gnu", "--owner=0", "--group=0", "--mode=644",
                     "--mtime=@0", "-C", work.path(), kDescription, "SHA256SUMS"},
                    -1,
                    file.get()};
  for (const auto& name : names) tar.arguments.push_back(name + ".zst");
  const auto problem = co_await run_for_error(std::move(tar));
  if (problem) fail(Fault::HostFailure, *problem, "; check the room on that disk");
  check(fsync(file.get()), "write ", quote(path.native()));
  check(rename(temporary.c_str(), path.c_str()), "write ", quote(path.native()));
  sync_path(fs::absolute(path).parent_path());
  co_return checksum_of_file(file.get());
}

Task<store::Files> read_exported(const store::Store& store, int archive, std::string label) {
  if (!read_at(archive, 0, 100).starts_with(cat(kDescription, '\0'))) co_return store::Files();
  store::Bundle bundle{.remedy = cat("copy ", label, " again")};
  bundle.fetch = [&](const std::string& part) {
    return extract_member(store, archive, part, label);
  };
  const Fd text = co_await bundle.fetch(kDescription);
  TomlFile description(read_at(text.get(), 0, kChunk), label, Fault::InvalidRequest);
  const auto architecture = description.take<std::string>("architecture").value_or("");
  if (architecture != own_architecture()) {
    description.refuse(cat("it is for ", quote(architecture), "; export it on a host that is ",
                           own_architecture(), " too"));
  }
  const Fd list = co_await bundle.fetch("SHA256SUMS");
  bundle.list = read_at(list.get(), 0, kChunk);
  const store::Names names = Recipe().files();
  store::Files files = co_await store::read_bundle(store, bundle, names);
  if (std::cmp_greater(status_of(files["modules"].get()).st_size, kLargestModules))
    description.refuse("its kernel modules are far too large; do not trust it");
  co_return files;
}

}  // namespace cloche::image
