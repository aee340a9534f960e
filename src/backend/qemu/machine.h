// One running QEMU.
#pragma once

#include "backend/backend.h"
#include "backend/qemu/qmp.h"

namespace cloche::backend::qemu {

class QemuMachine final : public Machine {
 public:
  struct Parts {
    Fd channel, monitor, scratch;
    Fd memory;  // Only if it can be saved.
    uint64_t memory_bytes = 0;
  };
  QemuMachine(jail::Inmate vmm, Parts parts);

  [[nodiscard]] int channel() const override { return parts_.channel.get(); }
  [[nodiscard]] jail::HostUsage usage() const override { return vmm_.usage(); }
  [[nodiscard]] bool is_stricken() const override { return vmm_.is_stricken(); }
  void set_frozen(bool frozen) override { vmm_.set_frozen(frozen); }
  Task<> end() override;
  Task<std::string> autopsy() override;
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
  jail::Inmate vmm_;
};

}  // namespace cloche::backend::qemu
