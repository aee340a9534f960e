#include "backend/size_class.h"

#include <cmath>

namespace cloche {
namespace {

constexpr uint32_t kUsualOpenFiles = 4096;

uint32_t round_up(int64_t wanted, uint32_t smallest, uint32_t factor) {
  while (smallest < wanted) smallest *= factor;
  return smallest;
}

}  // namespace

SizeClass SizeClass::of(const SandboxSpec& spec) {
  return {.memory_mb = round_up(spec.memory_mb, 512, 4),
          .cpus = static_cast<uint32_t>(std::ceil(spec.cpus)),
          .disk_mb = round_up(spec.disk_mb, 1024, 8),
          .stack_mb = limits_of(spec).stack_mb};
}

SizeClass SizeClass::of(const SandboxSpec& spec, const backend::Backend& backend) {
  if (backend.capabilities().guest_limits) return of(spec);
  const wire::Limits limits = limits_of(spec);
  return {.memory_mb = limits.memory_mb,
          .cpus = of(spec).cpus,
          .disk_mb = limits.disk_mb,
          .is_exact = true,
          .millicpus = static_cast<uint32_t>(std::lround(spec.cpus * 1000)),
          .max_processes = limits.max_processes,
          .stack_mb = limits.stack_mb};
}

backend::Shape SizeClass::shape() const {
  if (is_exact) return {memory_mb, cpus, disk_mb, millicpus, max_processes};
  // The kernel's page structures take a sixty-fourth of memory, and it has data for each CPU.
  return {.memory_mb = memory_mb + (memory_mb / 32) + 128 + (4 * cpus),
          .cpus = cpus,
          .disk_mb = disk_mb};
}

wire::Limits SizeClass::limits() const {
  SandboxSpec whole;
  whole.memory_mb = memory_mb;
  whole.disk_mb = disk_mb;
  whole.limits.stack_mb = stack_mb;
  return limits_of(whole);
}

std::string SizeClass::label() const {
  return cat(memory_mb, " MB, ", cpus, " CPU, ", disk_mb, " MB disk",
             stack_mb == wire::kDefaultStackMb ? "" : cat(", ", stack_mb, " MB stack"));
}

wire::Limits limits_of(const SandboxSpec& spec) {
  const auto number = [](std::optional<double> limit, uint32_t otherwise = 0) {
    return limit ? static_cast<uint32_t>(*limit) : otherwise;
  };
  // A whole number of CPUs needs no quota: the machine has just that many.
  const bool is_fraction = spec.cpus != std::ceil(spec.cpus);
  return {.memory_mb = static_cast<uint32_t>(spec.memory_mb),
          .millicpus = is_fraction ? static_cast<uint32_t>(std::lround(spec.cpus * 1000)) : 0,
          .disk_mb = static_cast<uint32_t>(spec.disk_mb),
          .max_processes = static_cast<uint32_t>(spec.max_processes),
          .open_files = number(spec.limits.open_files, kUsualOpenFiles),
          .file_mb = number(spec.limits.file_mb),
          .disk_read_mb_s = number(spec.limits.disk_read_mb_s),
          .disk_write_mb_s = number(spec.limits.disk_write_mb_s),
          .stack_mb = number(spec.limits.stack_mb, wire::kDefaultStackMb),
          .swap_mb = number(spec.limits.swap_mb)};
}

}  // namespace cloche
