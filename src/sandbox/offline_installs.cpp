#include "sandbox/offline_installs.h"

#include <algorithm>

namespace cloche {
namespace {

constexpr size_t kSearchedBytes = 16 * kKiB;
constexpr auto kFailures = std::to_array<std::string_view>({
    "ERROR: No matching distribution found for",  // pip
    "the network was disabled",                   // uv
    " code EAI_AGAIN",                            // npm
    "npm ERR! code ECONNREFUSED", "npm error code ECONNREFUSED",
    "W: Failed to fetch http",  // apt
    "E: Unable to locate package",
    "error sending request for url",  // uv, with an allowlist
});

}  // namespace

void warn_of_offline_install(const net::Access& network, Result& result) {
  const auto is_in_output = [&](std::string_view failure) {
    return result.err.tail(kSearchedBytes).find(failure) != std::string_view::npos ||
           result.out.tail(kSearchedBytes).find(failure) != std::string_view::npos;
  };
  if (network.allow_registries || (network.is_open() && result.denied.empty()) ||
      std::ranges::none_of(kFailures, is_in_output))
    return;
  result.warn(
      WarningCode::InstallNeedsNetwork,
      "the sandbox cannot reach a package registry without allow_registries (--registries); "
      "use a tool for installing if you have one, or else have the packages added with "
      "`packages` (-p) or a session's `install`");
}

}  // namespace cloche
