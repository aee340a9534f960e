// Checks a spec against fixed bounds and the operator's ceilings, before anything runs.
//
// Everything here throws InvalidRequest, with the field, its value and the limit in the message.
// Whether a backend can serve a valid spec is for backend/capability_check.h.
#pragma once

#include "api/specs.h"

namespace cloche {

// The bounds that the OpenAPI document states too.
inline constexpr double kLeastTimeout = 0.001;
inline constexpr int64_t kLeastMemoryMb = 64;
inline constexpr double kLeastCpus = 0.01;
inline constexpr int64_t kMostProcesses = 32'000;
inline constexpr size_t kLargestCode = kMiB;
inline constexpr size_t kLongestId = 4 * kKiB;
inline constexpr size_t kMostVariables = 100;
inline constexpr size_t kMostDownloads = 100;
inline constexpr size_t kMostPackages = 50;
inline constexpr size_t kMostDomains = 1000;
inline constexpr size_t kMostTools = 256;
inline constexpr size_t kMostTests = 2000;

void validate(const RunSpec& run, const Ceilings& ceilings);
void validate(const JudgeSpec& judge, const Ceilings& ceilings);
void validate(const SandboxSpec& sandbox, const Ceilings& ceilings);
void validate(const SessionSpec& session, const Ceilings& ceilings);
void validate(const CellSpec& cell, const Ceilings& ceilings);
void validate(const CommandSpec& command, const Ceilings& ceilings);

void check_guest_path(std::string_view field, const std::string& path);
void check_context(const std::string& name);
void check_network_change(const SessionSpec& session, const net::Access& network,
                          const Ceilings& ceilings);
void check_login(const SandboxSpec& sandbox);  // Its `user` and `cwd`.
void check_downloads(const std::vector<std::string>& patterns, const wire::Folders& folders);

}  // namespace cloche
