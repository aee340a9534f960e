// Writes an archive's entries to disk.
#pragma once

#include "wire/archive.h"

namespace cloche::wire {

// A file has a name that starts so until it is whole.
inline constexpr std::string_view kUploadPrefix = ".cloche-";

// No link beneath an entry's root is ever followed, and a file gets its name only when it is whole.
class Extractor : public ArchiveVisitor {
 public:
  ~Extractor() override { discard(); }
  void begin(const Entry& entry) final;
  void content(std::string_view bytes) final;
  void end() final;

 protected:
  struct Place {
    fs::path root;                        // Trusted, and made if need be.
    std::string name;                     // Plain and relative.
    std::optional<struct stat> replaced;  // A file whose owner and mode the new one takes.
  };
  // Where an entry goes, or nothing to skip it.
  virtual std::optional<Place> place(const Entry& entry) = 0;

 private:
  void discard();

  Fd folder_, file_;
  std::string name_, temporary_name_, label_;
  int64_t modified_ = 0;
};

}  // namespace cloche::wire
