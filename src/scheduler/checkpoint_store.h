// Keeps the snapshots that hold users' data. They have no names until a session is saved, and they
// count against their owner's quota for as long as anything needs them.
#pragma once

#include "io/task_group.h"
#include "sandbox/sandbox.h"
#include "scheduler/admission.h"

namespace cloche {

// Counts some bytes against a tenant's quota, until the last copy of it is gone.
using Charge = std::shared_ptr<const void>;

struct SavedMachine {
  SharedHardware hardware;
  store::Files files;
  uint64_t bytes = 0;
  Charge charge;
  // If an earlier server saved it: the entry, until its checksums have been compared.
  mutable std::optional<store::Entry> unverified;

  // Throws ChecksumMismatch if the files are damaged.
  Task<std::unique_ptr<backend::Machine>> restore() const;
};

class CheckpointStore {
 public:
  CheckpointStore(const store::Store& store, Admission& admission)
      : store_(store), admission_(admission) {}

  // Ends only by cancellation.
  Task<> maintain() { return deletions_.run(); }

  // The most disk that a checkpoint of this sandbox needs while it is being saved.
  static int64_t room_needed_mb(const Sandbox& sandbox);
  // The sandbox must be quiesced. `own_mb` is disk that was promised to it, and that it will not
  // need. `name` is as for `charge`. Throws QuotaExceeded, or Busy if the disk has no room.
  Task<std::shared_ptr<const SavedMachine>> save(Sandbox& sandbox, const Tenant& owner,
                                                 int64_t own_mb, std::string name);
  // For one that an earlier server has saved.
  std::shared_ptr<const SavedMachine> load(SharedHardware hardware, const store::Entry& entry,
                                           const Tenant& owner, const std::string& name);

  // Charges with the same name are for the same bytes, which count once.
  Charge charge(const std::string& tenant, const std::string& name, uint64_t bytes);
  // Throws QuotaExceeded unless the owner may store so much more of `what`.
  void check_quota(const Tenant& owner, uint64_t bytes, std::string_view what);

 private:
  std::shared_ptr<const SavedMachine> share(std::unique_ptr<SavedMachine> saved,
                                            const Tenant& owner, const std::string& name);
  uint64_t quota_left(const Tenant& owner);

  const store::Store& store_;
  Admission& admission_;
  std::map<std::string, uint64_t> bytes_of_;  // By tenant.
  std::map<std::pair<std::string, std::string>, Charge::weak_type> charges_;
  TaskGroup deletions_;
};

}  // namespace cloche
