// Makes guest images, by running images/build.sh.
#pragma once

#include "image/recipe.h"
#include "store/store.h"

namespace cloche::image {

// This host's architecture, as uname reports it.
std::string own_architecture();

class Builder {
 public:
  // `helper` is the open cloche-jail program.
  Builder(store::Store& store, const Assets& assets, int helper, Progress progress)
      : store_(store), assets_(assets), helper_(helper), progress_(std::move(progress)) {}

  [[nodiscard]] store::Key key_of(const Recipe& recipe,
                                  const std::string& architecture = own_architecture()) const;
  Task<store::Files> build(const Recipe& recipe);

  // Throws, with the remedy, if this user cannot build images on this host.
  static Task<> check_host();
  // The Debian packages that a build needs, and this host lacks.
  static std::vector<std::string> missing_packages();

 private:
  [[noreturn]] void explain_failure(const std::string& log) const;

  store::Store& store_;
  const Assets& assets_;
  int helper_;
  Progress progress_;
};

}  // namespace cloche::image
