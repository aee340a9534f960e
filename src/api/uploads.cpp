#include "api/uploads.h"

#include "wire/pattern.h"

namespace cloche {

wire::ArchiveWriter gather_uploads(const RunSpec& run, const wire::Folders& folders) {
  wire::ArchiveWriter archive(run.sandbox.disk_mb * kMiB);
  uint32_t item = 0;
  for (const auto& [host, guest] : run.files.uploads) {
    const auto refuse = [&host](std::string_view cause) {
      fail(Fault::InvalidRequest, "cannot upload ", quote(host.native()), ": ", cause);
    };
    std::error_code error;
    const auto type = fs::status(host, error).type();
    if (error) refuse(error.message() + "; check the path");
    if (type != fs::file_type::regular && type != fs::file_type::directory) {
      refuse("it is neither a file nor a folder; save it to a file, or pipe it to stdin");
    }
    try {
      archive.add_tree(item++, host, wire::in_guest(guest, folders).substr(1));
    } catch (const std::runtime_error& problem) {
      refuse(cat(printable(problem.what()), "; check its permissions"));
    }
    if (archive.is_over_capacity()) {
      refuse(cat("the uploads are larger than disk_mb, which is ", run.sandbox.disk_mb,
                 "; raise that"));
    }
  }
  for (const InlineFile& file : run.files.inline_files) {
    wire::Entry entry = file.entry;
    entry.item = item++;
    entry.name = wire::in_guest(entry.name, folders).substr(1);
    archive.add_entry(std::move(entry), file.content);
  }
  if (archive.is_over_capacity()) {
    fail(Fault::InvalidRequest, "files is larger than disk_mb, which is ", run.sandbox.disk_mb,
         "; raise that");
  }
  return archive;
}

}  // namespace cloche
