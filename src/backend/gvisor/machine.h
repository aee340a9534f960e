// A running gVisor sandbox.
#pragma once

#include "backend/common/jailed_machine.h"

namespace cloche::backend::gvisor {

class GvisorMachine final : public JailedMachine {
 public:
  struct Parts {
    Fd channel;
    Fd scratch;
    std::vector<store::Entry> trees;  // They are safe from eviction while it lives.
    bool has_gofer = false;
    Shape shape;
  };
  GvisorMachine(const Host& host, jail::JailedProcess jailed, Parts parts);

  Task<store::Files> save() override;
  Task<store::Files> copy(const store::Store& store, uint64_t most_bytes) override;
  Task<> end() override;
  [[nodiscard]] uint64_t disk_bytes() const override { return bytes_used_by(parts_.scratch.get()); }

 private:
  Task<> checkpoint_into(const fs::path& folder);

  const Host& host_;
  Parts parts_;
};

}  // namespace cloche::backend::gvisor
