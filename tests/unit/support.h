// What the unit tests share.
#pragma once

#include <gmock/gmock.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/fd.h"

namespace cloche {

using testing::ElementsAre;
using testing::HasSubstr;

// The message of the Error that `action` throws.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

class NoSpareDescriptors {
 public:
  NoSpareDescriptors() {
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit none{.rlim_cur = 3, .rlim_max = usual_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
  }
  NoSpareDescriptors(const NoSpareDescriptors&) = delete;
  ~NoSpareDescriptors() { setrlimit(RLIMIT_NOFILE, &usual_); }

 private:
  rlimit usual_{};
};

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "cloche-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) fail_system(errno, "make a folder");
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

}  // namespace cloche
