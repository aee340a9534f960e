// Changes a live session's network policy and ports. A paused session stays paused.
//
// The host holds the policy, so a rollback does not undo a change. Each change also goes into the
// session's last save, so that a crash cannot reopen a network that was closed.
#pragma once

#include "session/saved/saver.h"

namespace cloche {

class SessionNetwork {
 public:
  // `access` is the one in the session's spec, which this keeps current.
  SessionNetwork(net::Access& access, SessionSandbox& sandbox, Saver& saver);

  // The arguments must be valid.
  Task<> set_outgoing(net::Outgoing outgoing);
  // If such a port is exposed already, it only returns that.
  Task<net::PortMapping> expose(net::PortMapping port);
  // Throws NotFound.
  Task<> unexpose(int64_t internal, bool is_udp);
  // Takes the current values of the operator's secrets.
  void update_secrets(const Ceilings& ceilings);

 private:
  void apply(const net::Outgoing& outgoing, net::ProxySettings proxy);

  net::Access& access_;
  SessionSandbox& sandbox_;
  Saver& saver_;
};

}  // namespace cloche
