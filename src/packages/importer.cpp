#include "packages/importer.h"

#include "base/process.h"
#include "image/inventory.h"
#include "image/reference.h"

namespace cloche {

store::Files files_to_keep(const store::Entry& image, const store::Names& names) {
  store::Files files;
  for (const auto& name : names) files[name] = reopen(image.file(name));
  return files;
}

Task<store::Files> ImageImporter::convert(int archive, std::string label, Progress progress) {
  return make({.task = "container", .subjects = {std::move(label)}, .archive = archive}, nullptr,
              std::move(progress));
}

Task<store::Files> ImageImporter::pull(const std::string& reference, int64_t most_mb,
                                       Progress progress) {
  const std::string name = image::full_reference(reference);
  if (library_.is_offline())
    fail(Fault::AssetNotFound, "`offline` is set, so ", reference, " is not pulled; unset it");
  return make({.task = "pull",
               .subjects = {name, require_program("skopeo", "skopeo")},
               .largest_mb = most_mb},
              nullptr, std::move(progress));
}

Task<> ImageImporter::pull_if_missing(std::string name, Progress progress) {
  const store::Build build = [&] { return pull(name, 0, progress); };
  if (image::is_reference(name)) co_await library_.keep_if_missing(name, "pulled", build);
}

Task<store::Files> ImageImporter::commit(int archive, const store::Entry& base, int64_t most_mb,
                                         Progress progress) {
  return make({.task = "commit",
               .subjects = {"the session's system"},
               .largest_mb = most_mb,
               .archive = archive},
              &base, std::move(progress));
}

Task<store::Files> ImageImporter::make(InstallJob job, const store::Entry* base,
                                       Progress progress) {
  Fd inventory = library_.cache().unnamed_file();
  job.inventory = inventory.get();
  job.fault = Fault::InvalidRequest;
  Fd root = co_await installer_.run(job, progress);
  const store::Entry usual = co_await library_.obtain("default");
  const store::Entry& donor = base != nullptr ? *base : usual;
  store::Files files = files_to_keep(donor, {"kernel", "modules"});
  for (const auto& [kind, name, version] : image::packages_in(donor.file("inventory"))) {
    if (kind == "kernel")
      write_all(inventory.get(), cat(kind, ' ', name, ' ', version, '\n'), "to the cache");
  }
  files["root"] = std::move(root);
  files["inventory"] = std::move(inventory);
  co_return files;
}

}  // namespace cloche
