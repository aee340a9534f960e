#include "server/core/wrong_keys.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace cloche::server {
namespace {

constexpr size_t kMostGuesses = 20;
constexpr Duration kMemory = 1min;
constexpr size_t kShortestUnguessable = 32;
constexpr size_t kMostNetworks = 4096;

// One IPv6 host has a whole /64 to choose from.
std::string network_of(const std::string& address) {
  in6_addr bytes{};
  if (inet_pton(AF_INET6, address.c_str(), &bytes) != 1 || address.find('.') != std::string::npos)
    return address;
  return {std::begin(bytes.s6_addr), std::begin(bytes.s6_addr) + 8};
}

}  // namespace

void WrongKeys::check(const std::string& address, std::string_view secret, bool is_right) {
  if (is_right && (recent_.empty() || secret.size() >= kShortestUnguessable)) return;
  const auto now = Clock::now();
  std::erase_if(recent_, [&](const auto& entry) {
    return entry.second.empty() || entry.second.back().time + kMemory < now;
  });
  // When too many networks are being tracked, all further networks share one counter.
  const std::string network = network_of(address);
  auto& guesses =
      recent_[recent_.size() < kMostNetworks || recent_.contains(network) ? network : ""];
  while (!guesses.empty() && guesses.front().time + kMemory < now) guesses.pop_front();
  if (guesses.size() >= kMostGuesses) {
    const int64_t wait = ((guesses.front().time + kMemory - now) / 1s) + 1;
    throw Error(Fault::QuotaExceeded,
                cat("this address has tried ", kMostGuesses,
                    " wrong keys in a minute; check the key, and try again in ", wait, " s"),
                wait);
  }
  std::string digest = digest_of(secret);
  if (!is_right && std::ranges::count(guesses, digest, &Guess::digest) == 0)
    guesses.push_back({now, std::move(digest)});
}

}  // namespace cloche::server
