// One running Firecracker.
#pragma once

#include <boost/json/object.hpp>

#include "backend/jailed_machine.h"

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
  // The jail lets it make no file, so it has those for a snapshot from the start.
  struct Parts {
    Fd scratch, memory, state;
    std::string memory_path, state_path;
    uint64_t memory_bytes = 0;
  };
  FirecrackerMachine(jail::Inmate vmm, Parts parts)
      : JailedMachine("Firecracker", "Error", std::move(vmm), Fd()), parts_(std::move(parts)) {}

  Task<> end() override;
  [[nodiscard]] uint64_t disk_bytes() const override { return bytes_used_by(parts_.scratch.get()); }
  Task<image::Files> save() override;
  Task<image::Files> copy(const image::Store& store, uint64_t most_bytes) override;

  // Makes the calls that set the guest going, and connects to its agent.
  Task<> start(std::vector<Call> calls);

 private:
  Task<> write_snapshot();
  Task<> copy_into(image::Files& files, uint64_t most_bytes);
  Task<> carry_on();

  Parts parts_;
};

}  // namespace cloche::backend::firecracker
