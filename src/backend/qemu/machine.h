// One running QEMU.
#pragma once

#include "backend/jailed_machine.h"
#include "backend/qemu/qmp.h"

namespace cloche::backend::qemu {

class QemuMachine final : public JailedMachine {
 public:
  struct Parts {
    Fd channel, monitor, scratch;
    Fd memory;  // Only if it can be saved.
    uint64_t memory_bytes = 0;
  };
  QemuMachine(jail::Inmate vmm, Parts parts);

  Task<> end() override;
  [[nodiscard]] uint64_t disk_bytes() const override { return bytes_used_by(parts_.scratch.get()); }
  Task<image::Files> save() override;
  Task<image::Files> copy(const image::Store& store, uint64_t most_bytes) override;

  // Feeds it the state of a snapshot, and returns once the guest runs.
  Task<> resume(int state);

 private:
  Fd begin_migration(std::string_view command);
  Task<bool> until_migration_ends();
  Task<> copy_into(image::Files& files, uint64_t most_bytes);
  Task<> carry_on();

  Parts parts_;
  Qmp monitor_;
};

}  // namespace cloche::backend::qemu
