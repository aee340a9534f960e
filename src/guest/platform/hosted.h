// What gVisor and a container have in common. The host has mounted the image and the scratch space,
// and has passed the channel and a wire::Payload as descriptors.
#pragma once

#include "guest/platform/platform.h"

namespace cloche::guest {

class HostedPlatform : public Platform {
 public:
  [[nodiscard]] Channel open_channel() const final { return Channel::on_stdin(); }
  void allow_many_descriptors() const final;

 protected:
  // Writes the payload's runners to disk, and keeps its seccomp filter.
  void unpack_payload();
  void apply_filter() const;

 private:
  std::string filter_;
};

}  // namespace cloche::guest
