// One running QEMU.
#pragma once

#include "backend/common/jailed_machine.h"
#include "backend/qemu/qmp.h"

namespace cloche::backend::qemu {

class QemuMachine final : public JailedMachine {
 public:
  struct Resources {
    Fd channel, monitor, scratch;
    Fd memory;  // Set only if the VM can be saved.
    uint64_t memory_bytes = 0;
  };
  QemuMachine(jail::JailedProcess vmm, Resources resources);

  Task<> end() override;
  [[nodiscard]] uint64_t disk_bytes() const override {
    return bytes_used_by(resources_.scratch.get());
  }
  Task<store::Files> save() override;
  Task<store::Files> copy(const store::Store& store, uint64_t most_bytes) override;

  // Sends QEMU the state of a snapshot, and returns once the guest runs.
  Task<> load_state(int state);

 private:
  Fd begin_migration(std::string_view command);
  Task<bool> until_migration_ends();
  Task<> copy_into(store::Files& files, uint64_t most_bytes);
  Task<> resume();

  Resources resources_;
  Qmp monitor_;
};

}  // namespace cloche::backend::qemu
