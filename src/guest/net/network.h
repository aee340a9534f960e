// Holds the code's DNS lookups and outgoing connections until the host has decided on them.
//
// The guest never learns a real address. Each name gets a fake one from 198.18.0.0/15, which the
// internet does not use, so that a connection to it can be passed on by name.
#pragma once

#include <netinet/in.h>

#include <deque>
#include <map>
#include <variant>

#include "guest/net/client_settings.h"
#include "guest/net/dns.h"
#include "guest/net/interceptor.h"
#include "guest/poller.h"
#include "wire/messages.h"

namespace cloche::guest {

class Network {
 public:
  struct Lookup {
    Query query;
    sockaddr_in client;
  };
  using EgressRequest = std::variant<Lookup, Syn>;

  Network();

  void advance(Poller& poller);
  ClientSettings& client_settings() { return client_settings_; }

  void prepare_to_save() { interceptor_->prepare_to_save(); }
  // Whether any handshake has gone on since `prepare_to_save`, or since the last call.
  bool take_handshakes();
  void resume() { interceptor_->resume(); }

  std::optional<EgressRequest> next();
  [[nodiscard]] wire::EgressRequest describe(const EgressRequest& request) const;
  void apply_decision(const EgressRequest& request, bool is_granted);
  // The connection that a granted SYN has led to, once its handshake is complete.
  Fd take(const Flow& flow);
  void forget(const Flow& flow) { flows_.erase(flow); }

 private:
  void read_query();
  void read_syns(int tap);
  void accept_all();
  void send(const Lookup& lookup, std::string_view reply) const;
  std::optional<uint32_t> address_for(const std::string& name);

  std::unique_ptr<Interceptor> interceptor_;
  Fd dns_;
  ClientSettings client_settings_;
  std::deque<EgressRequest> requests_;
  std::map<Flow, Fd> flows_;  // Connections being opened. Further SYNs for these are repeats.
  std::vector<std::string> names_;
  std::map<std::string, uint32_t> addresses_;
};

}  // namespace cloche::guest
