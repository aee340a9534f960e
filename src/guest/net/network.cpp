#include "guest/net/network.h"

#include <arpa/inet.h>

#include <cstring>

#include "guest/platform/platform.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kFirstFakeAddress = 0xc6120001;  // 198.18.0.1
constexpr size_t kMostFakeAddresses = 50'000;
constexpr size_t kMostPendingRequests = 4096;  // Beyond this, the kernel or resolver retries.

}  // namespace

Network::Network()
    : interceptor_(platform().make_interceptor()),
      dns_(check(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket")) {
  const sockaddr_in address{AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}, {}};
  check(bind(dns_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), "bind");
  platform().allow_many_descriptors();
}

void Network::advance(Poller& poller) {
  poller.watch(dns_.get(), POLLIN, [this] { read_query(); });
  for (const int tap : interceptor_->taps())
    poller.watch(tap, POLLIN, [this, tap] { read_syns(tap); });
  poller.watch(interceptor_->listener(), POLLIN, [this] { accept_all(); });
}

bool Network::take_handshakes() {
  for (const int tap : interceptor_->taps()) read_syns(tap);
  accept_all();
  return interceptor_->take_handshakes();
}

void Network::accept_all() {
  while (auto accepted = interceptor_->accept()) {
    const auto found = flows_.find(accepted->first);
    if (found != flows_.end()) found->second = std::move(accepted->second);
  }
}

void Network::read_query() {
  std::array<char, 512> packet{};
  sockaddr_in client{};
  socklen_t size = sizeof(client);
  const ssize_t length = recvfrom(dns_.get(), packet.data(), packet.size(), 0,
                                  reinterpret_cast<sockaddr*>(&client), &size);
  const auto query = Query::parse({packet.data(), static_cast<size_t>(std::max(length, 0L))});
  if (!query) return;
  const Lookup lookup{*query, client};
  if (!query->wants_ipv4) return send(lookup, query->answer(std::nullopt));
  if (addresses_.contains(query->name)) return apply_decision(lookup, true);
  if (requests_.size() < kMostPendingRequests) requests_.emplace_back(lookup);
}

void Network::read_syns(int tap) {
  for (Syn& syn : interceptor_->read(tap)) {
    if (requests_.size() < kMostPendingRequests && flows_.try_emplace(syn.flow()).second)
      requests_.emplace_back(std::move(syn));
  }
}

std::optional<Network::EgressRequest> Network::next() {
  if (requests_.empty()) return std::nullopt;
  EgressRequest request = std::move(requests_.front());
  requests_.pop_front();
  return request;
}

wire::EgressRequest Network::describe(const EgressRequest& request) const {
  if (const auto* lookup = std::get_if<Lookup>(&request)) return {.host = lookup->query.name};
  const Flow flow = std::get<Syn>(request).flow();
  const bool is_ipv4 = flow.address.size() == sizeof(uint32_t);
  uint32_t number = 0;
  std::memcpy(&number, flow.address.data(), sizeof(number));
  const uint32_t index = ntohl(number) - kFirstFakeAddress;
  if (is_ipv4 && index < names_.size()) return {names_[index], flow.port};
  std::array<char, INET6_ADDRSTRLEN> text{};
  return {inet_ntop(is_ipv4 ? AF_INET : AF_INET6, flow.address.data(), text.data(), text.size()),
          flow.port};
}

void Network::apply_decision(const EgressRequest& request, bool is_granted) {
  if (const auto* lookup = std::get_if<Lookup>(&request)) {
    const auto address = is_granted ? address_for(lookup->query.name) : std::nullopt;
    send(*lookup, address ? lookup->query.answer(address) : lookup->query.no_such_name());
  } else if (const Syn& syn = std::get<Syn>(request); is_granted) {
    interceptor_->admit(syn);
  } else {
    forget(syn.flow());
    interceptor_->refuse(syn);
  }
}

Fd Network::take(const Flow& flow) {
  const auto found = flows_.find(flow);
  if (found == flows_.end() || !found->second) return {};
  return std::move(flows_.extract(found).mapped());
}

void Network::send(const Lookup& lookup, std::string_view reply) const {
  sendto(dns_.get(), reply.data(), reply.size(), 0,
         reinterpret_cast<const sockaddr*>(&lookup.client), sizeof(lookup.client));
}

std::optional<uint32_t> Network::address_for(const std::string& name) {
  if (const auto found = addresses_.find(name); found != addresses_.end()) return found->second;
  if (names_.size() == kMostFakeAddresses) return std::nullopt;
  names_.push_back(name);
  return addresses_[name] = kFirstFakeAddress + names_.size() - 1;
}

}  // namespace cloche::guest
