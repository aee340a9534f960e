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
  Vault(const image::Store& store, Admission& admission) : store_(store), admission_(admission) {}

  // Ends only by cancellation.
  Task<> maintain() { return deletions_.run(); }

  // At most, while it is being saved.
  static int64_t room_needed_mb(const Sandbox& sandbox);
  // The sandbox must be at rest. `own_mb` is disk that was promised to it, and that it will not
  // need. Throws QuotaExceeded, or Busy if the disk has no room.
  Task<std::shared_ptr<const SavedVm>> save(Sandbox& sandbox, const Tenant& owner, int64_t own_mb);

 private:
  const image::Store& store_;
  Admission& admission_;
  std::map<std::string, uint64_t> bytes_of_;  // By tenant.
  TaskGroup deletions_;
};

}  // namespace cloche
