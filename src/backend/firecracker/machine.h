// One running Firecracker.
#pragma once

#include <boost/json/object.hpp>

#include "backend/common/jailed_machine.h"

namespace cloche::backend::firecracker {

// These are in the jail, where each VMM has a folder of its own.
inline constexpr const char* kSocketFolder = "/run";
inline constexpr const char* kApiSocket = "/run/api";
inline constexpr const char* kVsockSocket = "/run/vsock";
inline constexpr uint32_t kAgentPort = 1024;

class FirecrackerMachine final : public JailedMachine {
 public:
  struct Call {
    std::string action;
    boost::json::object body;
  };
  // The jail forbids creating files, so Firecracker gets its snapshot files at the start.
  struct Resources {
    Fd scratch, memory, state;
    std::string memory_path, state_path;
  };
  FirecrackerMachine(jail::JailedProcess vmm, Resources resources)
      : JailedMachine("Firecracker", "Error", std::move(vmm), Fd()),
        resources_(std::move(resources)) {}

  Task<> end() override;
  [[nodiscard]] uint64_t disk_bytes() const override {
    return bytes_used_by(resources_.scratch.get());
  }
  Task<store::Files> save() override;
  Task<store::Files> copy(const store::Store& store, uint64_t most_bytes) override;

  // Makes the API calls that start the guest, and connects to its agent.
  Task<> start(std::vector<Call> calls);

 private:
  Task<> write_snapshot();
  Task<> copy_into(store::Files& files, uint64_t most_bytes);
  Task<> resume();

  Resources resources_;
};

}  // namespace cloche::backend::firecracker
