#include "net/secrets.h"

#include "base/base64.h"
#include "base/hash.h"
#include "net/dialer.h"

namespace cloche::net {
namespace {

constexpr std::string_view kBasic = "basic ";

// True if it has changed the text.
bool replace_placeholders(const Secrets& secrets, std::string& text) {
  bool has_changed = false;
  for (const auto& [name, secret] : secrets) {
    const std::string placeholder = placeholder_for(name);
    for (size_t at = 0; (at = text.find(placeholder, at)) != std::string::npos;) {
      if (secret.value.empty()) {
        throw Refusal(cat("the server does not have the value of the secret ", name,
                          secret.is_operators ? " any more" : "; pass it to `attach`"));
      }
      if (text.size() > 4 * http::kLargestHead) throw Refusal("a header has too many secrets");
      text.replace(at, placeholder.size(), secret.value);
      at += secret.value.size();
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace

// All have one length, so none is the start of another.
std::string placeholder_for(std::string_view name) {
  return "cloche_secret_" + digest_of(name).substr(0, 26);
}

Domain secret_host(std::string_view text, std::string_view name) {
  Domain domain = Domain::parse(text, cat("the secret ", name));
  if (domain.port == 0) domain.port = 443;
  return domain;
}

void insert_secrets(const Secrets& secrets, http::Head& head, Mask& mask) {
  for (auto& [name, value] : head.lines) {
    if (replace_placeholders(secrets, value)) continue;
    if (lowercase(name) != "authorization" || !lowercase(value).starts_with(kBasic)) continue;
    auto pair = from_base64(trim(std::string_view(value).substr(kBasic.size())));
    if (!pair || !replace_placeholders(secrets, *pair)) continue;
    mask.add(to_base64(*pair));
    value = "Basic " + to_base64(*pair);
  }
}

}  // namespace cloche::net
