// Finds out, and remembers for a while, what the proxy needs of the operator's settings.
#pragma once

#include "io/mutex.h"
#include "net/egress.h"
#include "packages/installer.h"

namespace cloche {

class ProxySettingsSource {
 public:
  // `settings` must outlive it.
  ProxySettingsSource(const net::Settings& settings, Installer installer, Progress progress)
      : settings_(settings), installer_(installer), progress_(std::move(progress)) {}

  // Only the parts that `outgoing` needs. Throws InvalidConfig.
  Task<net::ProxySettings> obtain(const net::Outgoing& outgoing);

 private:
  Task<> read_registries();

  const net::Settings& settings_;
  Installer installer_;
  Progress progress_;
  net::ProxySettings known_;
  Clock::time_point expiry_;
  Mutex reading_;
};

}  // namespace cloche
