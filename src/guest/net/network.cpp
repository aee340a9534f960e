#include "guest/net/network.h"

#include <arpa/inet.h>

#include <cstring>

#include "guest/mount.h"
#include "guest/platform/platform.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kFirstAddress = 0xc6120001;  // 198.18.0.1
constexpr size_t kMostStandIns = 50'000;
constexpr size_t kMostWishes = 4096;  // The code's kernel and resolver ask again.
constexpr const char* kUsualAuthorities = "/etc/ssl/certs/ca-certificates.crt";
constexpr const char* kAuthorities = "/run/cloche/authorities.pem";

void trust(const std::string& extra_ca) {
  write_file(kAuthorities, read_file_if_any(kUsualAuthorities) + '\n' + extra_ca);
  mount(kAuthorities, kUsualAuthorities, "", MS_BIND, "");  // An imported image may lack it.
}

}  // namespace

Network::Network(const wire::Connect& order)
    : trap_(platform().make_trap()),
      dns_(check(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket")),
      has_extra_ca_(!order.extra_ca.empty()) {
  const sockaddr_in address{AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}, {}};
  check(bind(dns_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), "bind");
  if (has_extra_ca_) trust(order.extra_ca);
  platform().allow_many_descriptors();
}

void Network::add_variables(std::vector<std::string>& env) const {
  if (!has_extra_ca_) return;
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}) {
    env.insert(env.begin(), cat(name, '=', kAuthorities));
  }
}

void Network::advance(Poller& poller) {
  poller.watch(dns_.get(), POLLIN, [this] { read_query(); });
  for (const int tap : trap_->taps()) poller.watch(tap, POLLIN, [this, tap] { read_syns(tap); });
  poller.watch(trap_->listener(), POLLIN, [this] {
    while (auto accepted = trap_->accept()) {
      const auto found = flows_.find(accepted->first);
      if (found != flows_.end()) found->second = std::move(accepted->second);
    }
  });
}

void Network::read_query() {
  std::array<char, 512> packet{};
  sockaddr_in asker{};
  socklen_t size = sizeof(asker);
  const ssize_t length = recvfrom(dns_.get(), packet.data(), packet.size(), 0,
                                  reinterpret_cast<sockaddr*>(&asker), &size);
  const auto query = Query::parse({packet.data(), static_cast<size_t>(std::max(length, 0L))});
  if (!query) return;
  const Lookup lookup{*query, asker};
  if (!query->wants_ipv4) return send(lookup, query->answer(std::nullopt));
  if (addresses_.contains(query->name)) return settle(lookup, true);
  if (wishes_.size() < kMostWishes) wishes_.emplace_back(lookup);
}

void Network::read_syns(int tap) {
  for (Syn& syn : trap_->read(tap)) {
    if (wishes_.size() < kMostWishes && flows_.try_emplace(syn.flow()).second)
      wishes_.emplace_back(std::move(syn));
  }
}

std::optional<Network::Wish> Network::next() {
  if (wishes_.empty()) return std::nullopt;
  Wish wish = std::move(wishes_.front());
  wishes_.pop_front();
  return wish;
}

wire::Wanted Network::describe(const Wish& wish) const {
  if (const auto* lookup = std::get_if<Lookup>(&wish)) return {.host = lookup->query.name};
  const Flow flow = std::get<Syn>(wish).flow();
  const bool is_ipv4 = flow.address.size() == sizeof(uint32_t);
  uint32_t number = 0;
  std::memcpy(&number, flow.address.data(), sizeof(number));
  const uint32_t index = ntohl(number) - kFirstAddress;
  if (is_ipv4 && index < names_.size()) return {names_[index], flow.port};
  std::array<char, INET6_ADDRSTRLEN> text{};
  return {inet_ntop(is_ipv4 ? AF_INET : AF_INET6, flow.address.data(), text.data(), text.size()),
          flow.port};
}

void Network::settle(const Wish& wish, bool is_granted) {
  if (const auto* lookup = std::get_if<Lookup>(&wish)) {
    const auto address = is_granted ? address_for(lookup->query.name) : std::nullopt;
    send(*lookup, address ? lookup->query.answer(address) : lookup->query.no_such_name());
  } else if (const Syn& syn = std::get<Syn>(wish); is_granted) {
    trap_->admit(syn);
  } else {
    forget(syn.flow());
    trap_->refuse(syn);
  }
}

Fd Network::take(const Flow& flow) {
  const auto found = flows_.find(flow);
  if (found == flows_.end() || !found->second) return {};
  return std::move(flows_.extract(found).mapped());
}

void Network::send(const Lookup& lookup, std::string_view reply) const {
  sendto(dns_.get(), reply.data(), reply.size(), 0,
         reinterpret_cast<const sockaddr*>(&lookup.asker), sizeof(lookup.asker));
}

std::optional<uint32_t> Network::address_for(const std::string& name) {
  if (const auto found = addresses_.find(name); found != addresses_.end()) return found->second;
  if (names_.size() == kMostStandIns) return std::nullopt;
  names_.push_back(name);
  return addresses_[name] = kFirstAddress + names_.size() - 1;
}

}  // namespace cloche::guest
