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
  };
  QemuMachine(jail::Inmate vmm, Parts parts) : parts_(std::move(parts)), vmm_(std::move(vmm)) {}

  [[nodiscard]] int channel() const override { return parts_.channel.get(); }
  [[nodiscard]] jail::HostUsage usage() const override { return vmm_.usage(); }
  [[nodiscard]] bool is_stricken() const override { return vmm_.is_stricken(); }
  void set_frozen(bool frozen) override { vmm_.set_frozen(frozen); }
  Task<> end() override;
  Task<std::string> autopsy() override;
  Task<image::Files> save() override;

  // Feeds it the state of a snapshot, and returns once the guest runs.
  Task<> resume(int state);

 private:
  Qmp prepare_migration(int socket);

  Parts parts_;
  jail::Inmate vmm_;
};

}  // namespace cloche::backend::qemu
