#include "session/session_network.h"

#include "api/secrets.h"

namespace cloche {

SessionNetwork::SessionNetwork(net::Access& access, SessionSandbox& sandbox, Saver& saver)
    : access_(access), sandbox_(sandbox), saver_(saver) {
  access_.guest = sandbox_.gateway().guest();
}

Task<> SessionNetwork::set_outgoing(net::Outgoing outgoing) {
  const backend::Backend& backend = *sandbox_.hardware().backend;
  if (outgoing.goes_out() && !access_.guest.is_on && !backend.capabilities().late_network) {
    refuse("a session of the ", backend.isolation().backend,
           " backend cannot get a network later; open it with allowed_domains=[]");
  }
  net::ProxySettings proxy = co_await sandbox_.engine().proxy_settings().obtain(outgoing);
  apply(outgoing, std::move(proxy));
  co_await saver_.update_settings();
}

void SessionNetwork::apply(const net::Outgoing& outgoing, net::ProxySettings proxy) {
  sandbox_.gateway().set_outgoing(outgoing, std::move(proxy));
  static_cast<net::Outgoing&>(access_) = outgoing;
  access_.guest = sandbox_.gateway().guest();
  sandbox_.send_network_settings();
}

void SessionNetwork::update_secrets(const Ceilings& ceilings) {
  net::Outgoing outgoing = static_cast<net::Outgoing&>(access_);
  update_operators_secrets(outgoing.secrets, ceilings);
  if (outgoing.secrets != access_.secrets) apply(outgoing, sandbox_.gateway().proxy_settings());
}

Task<net::PortMapping> SessionNetwork::expose(net::PortMapping port) {
  auto wanted = sandbox_.gateway().ports();
  for (const net::PortMapping& exposed : wanted) {
    if (exposed.internal == port.internal && exposed.is_udp == port.is_udp &&
        (port.external == 0 || port.external == exposed.external))
      co_return exposed;
  }
  wanted.push_back(port);
  net::check_ports(wanted);
  port = sandbox_.gateway().exposed().add(port);
  access_.ports = sandbox_.note_ports();
  co_await saver_.update_settings();
  co_return port;
}

Task<> SessionNetwork::unexpose(int64_t internal, bool is_udp) {
  if (!sandbox_.gateway().exposed().remove(internal, is_udp)) {
    fail(Fault::NotFound, "the session does not expose the port ", internal, is_udp ? "/udp" : "",
         "; give the guest's port, as exposed_ports lists it");
  }
  access_.ports = sandbox_.note_ports();
  co_await saver_.update_settings();
}

}  // namespace cloche
