// What a machine is made of. A snapshot can be restored only on identical hardware.
#pragma once

#include "backend/size_class.h"

namespace cloche {

struct Hardware {
  backend::Backend* backend = nullptr;
  store::Entry image;
  std::optional<store::Entry> layer;
  wire::Registry registry = wire::Registry::PyPi;
  SizeClass size{};

  [[nodiscard]] backend::Media media() const {
    return {image, layer ? &*layer : nullptr, name_of(registry)};
  }
  Task<std::unique_ptr<backend::Machine>> restore(const store::Files& snapshot) const {
    return backend->restore(media(), size.shape(), snapshot);
  }
};

// The image and the layer cannot be evicted while any copy of this pointer exists.
using SharedHardware = std::shared_ptr<const Hardware>;

}  // namespace cloche
