#include "api/secrets.h"

#include "api/validation.h"
#include "net/secrets.h"

namespace cloche {
namespace {

constexpr size_t kLongestSecret = 8 * kKiB;

}  // namespace

void check_secret_form(const std::string& name, const net::Secret& secret) {
  if (!is_variable_name(name) || name.size() > 128)
    refuse(
        "a secret's name is not a variable name; use letters, digits and _, with no digit first");
  const std::string& value = secret.value;
  const auto is_control = [](uint8_t c) { return c < ' ' || c == 0x7f; };
  if (value.size() > kLongestSecret || std::ranges::any_of(value, is_control) ||
      trim(value) != value) {
    refuse("the secret ", name, " cannot be sent in a header; give up to ", kLongestSecret,
           " bytes, with no line break, and no space at either end");
  }
  if ((secret.hosts.empty() && !secret.is_operators) || secret.hosts.size() > kMostSecretHosts) {
    refuse("the secret ", name, " has ", secret.hosts.size(), " hosts; name from 1 to ",
           kMostSecretHosts, " to which it may be sent");
  }
  for (const std::string& host : secret.hosts) net::secret_host(host, name);
}

void resolve_secrets(net::Secrets& secrets, const Ceilings& ceilings) {
  update_operators_secrets(secrets, ceilings);
  for (const auto& [name, secret] : secrets) {
    if (!secret.value.empty() || (secret.is_operators && !ceilings.secrets)) continue;
    if (!secret.is_operators) refuse("the secret ", name, " has no value; give it one");
    refuse("the settings have no secret ", name,
           " for this caller; give its value and its hosts, or have it added");
  }
}

void update_operators_secrets(net::Secrets& secrets, const Ceilings& ceilings) {
  for (auto& [name, secret] : secrets) {
    if (!secret.is_operators || !ceilings.secrets) continue;
    secret.value.clear();
    if (const auto found = ceilings.secrets->find(name); found != ceilings.secrets->end())
      secret = found->second;
  }
}

}  // namespace cloche
