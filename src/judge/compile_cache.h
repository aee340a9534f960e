// Remembers what was compiled lately, for trainers that send the same code once for each test.
#pragma once

#include <list>

#include "io/mutex.h"
#include "judge/compiler.h"

namespace cloche {

class CompileCache {
 public:
  using SharedCompiled = std::shared_ptr<const Compiled>;

  // `scope` names the caller and the image. If several ask at once, one compiles and the rest wait.
  // A compiler that met a limit might do better next time, so that outcome is not kept.
  Task<SharedCompiled> obtain(std::string scope, const RunSpec& run, Task<Compiled> compiling);

 private:
  struct Entry {
    std::string key;
    Mutex mutex;
    SharedCompiled compiled;
  };

  void trim();

  std::list<std::shared_ptr<Entry>> entries_;  // The most recently used first.
};

}  // namespace cloche
