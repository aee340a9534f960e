// Makes guest images, by running images/build.sh.
#pragma once

#include "image/recipe.h"
#include "image/store.h"

namespace cloche::image {

// As uname has it.
std::string own_architecture();

class Builder {
 public:
  // `helper` is the open cloche-jail program.
  Builder(Store& store, const Assets& assets, int helper, Progress progress)
      : store_(store), assets_(assets), helper_(helper), progress_(std::move(progress)) {}

  [[nodiscard]] Key key_of(const Recipe& recipe,
                           const std::string& architecture = own_architecture()) const;
  Task<Files> build(const Recipe& recipe);

  // Throws, with the remedy, if this user cannot build images on this host.
  static Task<> check_host();
  // The Debian packages that a build needs, and this host lacks.
  static std::vector<std::string> missing_packages();

 private:
  [[noreturn]] void explain_failure(const std::string& log) const;

  Store& store_;
  const Assets& assets_;
  int helper_;
  Progress progress_;
};

}  // namespace cloche::image
