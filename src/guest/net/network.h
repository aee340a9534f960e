// What the code asks of the network, from its asking until the host's verdict.
//
// The guest never learns a real address. Each name gets one from 198.18.0.0/15, which the internet
// does not use, so that a connection to it can be passed on by name.
#pragma once

#include <netinet/in.h>

#include <deque>
#include <map>
#include <variant>

#include "guest/net/dns.h"
#include "guest/net/trap.h"
#include "guest/poller.h"
#include "wire/messages.h"

namespace cloche::guest {

class Network {
 public:
  struct Lookup {
    Query query;
    sockaddr_in asker;
  };
  using Wish = std::variant<Lookup, Syn>;

  explicit Network(const wire::Connect& order);

  void advance(Poller& poller);
  // Puts in front of `env` what leads programs to the extra CA, if there is one.
  void add_variables(std::vector<std::string>& env) const;

  void prepare_to_save() { trap_->prepare_to_save(); }
  void resume() { trap_->resume(); }

  std::optional<Wish> next();
  [[nodiscard]] wire::Wanted describe(const Wish& wish) const;
  void settle(const Wish& wish, bool is_granted);
  // The connection that a granted SYN has led to, once its handshake is complete.
  Fd take(const Flow& flow);
  void forget(const Flow& flow) { flows_.erase(flow); }

 private:
  void read_query();
  void read_syns(int tap);
  void send(const Lookup& lookup, std::string_view reply) const;
  std::optional<uint32_t> address_for(const std::string& name);

  std::unique_ptr<Trap> trap_;
  Fd dns_;
  bool has_extra_ca_;
  std::deque<Wish> wishes_;
  std::map<Flow, Fd> flows_;  // Those that are being opened, whose SYNs are repeats.
  std::vector<std::string> names_;
  std::map<std::string, uint32_t> addresses_;
};

}  // namespace cloche::guest
