// VMs come in a few sizes, so that most requests share a snapshot. The exact limits are set inside
// the guest. Other sandboxes get the exact size that was requested.
#pragma once

#include "api/specs.h"
#include "backend/backend.h"

namespace cloche {

struct SizeClass {
  uint32_t memory_mb, cpus, disk_mb;
  bool is_exact = false;  // If so, `millicpus` and `max_processes` are set too.
  uint32_t millicpus = 0, max_processes = 0;
  uint32_t stack_mb = wire::kDefaultStackMb;  // An interpreter gets its stack as it starts.

  static SizeClass of(const SandboxSpec& spec);
  static SizeClass of(const SandboxSpec& spec, const backend::Backend& backend);
  // With room for the guest's kernel and agent.
  [[nodiscard]] backend::Shape shape() const;
  // The limits of a request that takes the whole class, which are in force in its snapshot.
  [[nodiscard]] wire::Limits limits() const;
  // For people. It has all of the size that a snapshot depends on.
  [[nodiscard]] std::string label() const;
};

wire::Limits limits_of(const SandboxSpec& spec);

}  // namespace cloche
