// What the agent runs in. The host tells it in variables, which a kernel takes from its options.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace cloche::guest {

inline std::string_view told(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

// In a container there is one uid, so the agent differs from the code by its capabilities alone.
enum class Habitat : uint8_t { Vm, Gvisor, Container };

inline Habitat habitat() {
  static const Habitat found = [] {
    const std::string_view name = told("cloche_habitat");
    if (name.empty()) return Habitat::Vm;
    return name == "gvisor" ? Habitat::Gvisor : Habitat::Container;
  }();
  return found;
}

inline bool is_vm() { return habitat() == Habitat::Vm; }

}  // namespace cloche::guest
