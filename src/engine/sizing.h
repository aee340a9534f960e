// VMs come in a few sizes, so that most requests share a snapshot. The exact limits are set inside
// the guest. Other sandboxes are made to measure.
#pragma once

#include "backend/backend.h"
#include "engine/request.h"

namespace cloche {

struct SizeClass {
  uint32_t memory_mb, cpus, disk_mb;
  bool is_exact = false;  // It is made to measure, and so has the next two.
  uint32_t millicpus = 0, max_processes = 0;
  uint32_t stack_mb = wire::kUsualStackMb;  // An interpreter gets its stack as it starts.

  static SizeClass of(const Request& request);
  static SizeClass of(const Request& request, const backend::Backend& backend);
  // With room for the guest's kernel and agent.
  [[nodiscard]] backend::Shape shape() const;
  // Those of a request that takes the whole class, which are in force in its snapshot.
  [[nodiscard]] wire::Limits limits() const;
  // For people. It has all of the size that a snapshot depends on.
  [[nodiscard]] std::string label() const;
};

wire::Limits limits_of(const Request& request);

}  // namespace cloche
