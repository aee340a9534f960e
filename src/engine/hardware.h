// What a machine is made of. A snapshot can be restored only on the same.
#pragma once

#include "engine/sizing.h"

namespace cloche {

struct Hardware {
  backend::Backend* backend = nullptr;
  image::Entry image;
  std::optional<image::Entry> layer;
  wire::Registry registry = wire::Registry::PyPi;
  SizeClass size{};

  [[nodiscard]] backend::Media media() const {
    return {image, layer ? &*layer : nullptr, name_of(registry)};
  }
};

// Its entries are safe from eviction while anything has it.
using SharedHardware = std::shared_ptr<const Hardware>;

}  // namespace cloche
