// Makes the files of an image from a container's: an archive, a registry's image, or a session's.
#pragma once

#include "packages/installer.h"

namespace cloche {

class ImageImporter {
 public:
  ImageImporter(image::Library& library, Installer installer)
      : library_(library), installer_(installer) {}

  // An OCI or `docker save` archive. `label` names it in messages.
  Task<store::Files> convert(int archive, std::string label, Progress progress);
  // `reference` starts with docker://. An image of over `most_mb`, unless that is 0, is refused.
  Task<store::Files> pull(const std::string& reference, int64_t most_mb, Progress progress);
  // If the name is a reference, and the user has no image of that name, pulls it and keeps it.
  Task<> pull_if_missing(std::string name, Progress progress);
  // A tar archive of a whole system, which has run on the kernel of `base`.
  Task<store::Files> commit(int archive, const store::Entry& base, int64_t most_mb,
                            Progress progress);

 private:
  // A container has no kernel, so without a `base` it gets the default image's.
  Task<store::Files> make(InstallJob job, const store::Entry* base, Progress progress);

  image::Library& library_;
  Installer installer_;
};

// Opens those of an image's files again, to be kept in another entry.
store::Files files_to_keep(const store::Entry& image, const store::Names& names);

}  // namespace cloche
