// Keeps the snapshots that hold users' data. They have no names, so nothing else can find them, and
// they count against their owner's quota for as long as anything needs them.
#pragma once

#include "base/task_group.h"
#include "engine/admission.h"
#include "engine/sandbox.h"

namespace cloche {

struct SavedVm {
  SharedHardware hardware;
  image::Files files;
  uint64_t bytes = 0;
};

class Vault {
 public:
  explicit Vault(const image::Store& store) : store_(store) {}

  // Ends only by cancellation.
  Task<> maintain() { return deletions_.run(); }

  // The sandbox must be at rest. Throws QuotaExceeded.
  Task<std::shared_ptr<const SavedVm>> save(Sandbox& sandbox, const Tenant& owner);

 private:
  const image::Store& store_;
  std::map<std::string, uint64_t> bytes_of_;  // By tenant.
  TaskGroup deletions_;
};

}  // namespace cloche
