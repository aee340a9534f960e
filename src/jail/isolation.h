// The layers that stand between code and the host.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cloche {

enum class IsolationLayer : uint8_t {
  Vm,
  Kvm,
  Gvisor,
  Namespaces,
  Seccomp,
  Cgroup,
  Unprivileged,
  Lsm
};

inline constexpr std::array<std::string_view, 8> kIsolationLayerNames = {
    "vm", "kvm", "gvisor", "namespaces", "seccomp", "cgroup", "unprivileged", "lsm"};

constexpr std::string_view name_of(IsolationLayer layer) {
  return kIsolationLayerNames.at(static_cast<size_t>(layer));
}

// A layer that the backend would use, if this host had it.
struct MissingLayer {
  IsolationLayer layer;
  std::string cause;
  std::string remedy;
};

struct Isolation {
  std::string backend;
  std::vector<IsolationLayer> layers;
  std::vector<MissingLayer> missing;

  [[nodiscard]] bool has(IsolationLayer layer) const {
    return std::ranges::count(layers, layer) > 0;
  }
  [[nodiscard]] std::optional<MissingLayer> find_missing(IsolationLayer layer) const {
    const auto found = std::ranges::find(missing, layer, &MissingLayer::layer);
    return found != missing.end() ? std::optional(*found) : std::nullopt;
  }
};

}  // namespace cloche
