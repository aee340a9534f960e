// Machines come in a few sizes, so that most requests share a snapshot. The exact limits are set
// inside the guest.
#pragma once

#include "backend/backend.h"
#include "engine/request.h"

namespace cloche {

struct SizeClass {
  uint32_t memory_mb, cpus, disk_mb;

  static SizeClass of(const Request& request);
  // With room for the guest's kernel and agent.
  [[nodiscard]] backend::Shape shape() const;
  // Those of a request that takes the whole class, which are in force in its snapshot.
  [[nodiscard]] wire::Limits limits() const;
};

wire::Limits limits_of(const Request& request);
// Its language and size class, for people.
std::string label_of(const Request& request);

}  // namespace cloche
