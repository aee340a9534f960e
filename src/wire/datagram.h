// Datagrams on a stream: each starts with its size, in two bytes.
#pragma once

#include <optional>

#include "base/codec.h"

namespace cloche::wire {

inline std::string frame_datagram(std::string_view datagram) {
  return cat(encode(static_cast<uint16_t>(datagram.size())), datagram);
}

// Removes the first one, if it is whole.
inline std::optional<std::string> take_datagram(std::string& stream) {
  if (stream.size() < 2) return std::nullopt;
  const size_t size = decode<uint16_t>(std::string_view(stream).substr(0, 2));
  if (stream.size() < 2 + size) return std::nullopt;
  std::string datagram = stream.substr(2, size);
  stream.erase(0, 2 + size);
  return datagram;
}

}  // namespace cloche::wire
