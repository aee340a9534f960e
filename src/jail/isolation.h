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

enum class Layer : uint8_t { Vm, Kvm, Gvisor, Namespaces, Seccomp, Cgroup, Unprivileged, Lsm };

inline constexpr std::array<std::string_view, 8> kLayerNames = {
    "vm", "kvm", "gvisor", "namespaces", "seccomp", "cgroup", "unprivileged", "lsm"};

constexpr std::string_view name_of(Layer layer) {
  return kLayerNames.at(static_cast<size_t>(layer));
}

// A layer that the backend would use, if this host had it.
struct Gap {
  Layer layer;
  std::string cause;
  std::string remedy;
};

struct Isolation {
  std::string backend;
  std::vector<Layer> layers;
  std::vector<Gap> missing;

  [[nodiscard]] bool has(Layer layer) const { return std::ranges::count(layers, layer) > 0; }
  [[nodiscard]] std::optional<Gap> gap_in(Layer layer) const {
    const auto found = std::ranges::find(missing, layer, &Gap::layer);
    return found != missing.end() ? std::optional(*found) : std::nullopt;
  }
};

}  // namespace cloche
