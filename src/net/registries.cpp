#include "net/registries.h"

#include "base/authority.h"
#include "http/address.h"
#include "net/policy.h"

namespace cloche::net {
namespace {

std::string decoded_path(std::string_view target) {
  return percent_decoded(split(target, '?')[0]).value_or("");
}

// Servers differ in how often they decode a path, and in what they take for a separator. A single
// dot is harmless, and apt sends it.
bool could_leave_its_folder(std::string_view path) {
  return path.find_first_of("\\%;#") != std::string_view::npos ||
         std::ranges::any_of(path, [](uint8_t c) { return c < ' '; }) ||
         path.find("//") != std::string_view::npos ||
         std::ranges::any_of(split(path, '/'), [](std::string_view part) {
           return part.size() > 1 && part.find_first_not_of(". ") == std::string_view::npos;
         });
}

}  // namespace

std::string Site::authority() const {
  const std::string text = authority_of(host, cat(port));
  return port == (has_tls ? 443 : 80) ? text.substr(0, text.rfind(':')) : text;
}

std::optional<Url> Url::parse(std::string_view text) {
  text = text.substr(0, text.find_first_of("?#"));
  if (!text.starts_with("https://") && !text.starts_with("http://")) return std::nullopt;
  const size_t slash = std::min(text.find('/', text.find(':') + 3), text.size());
  try {
    const auto address = http::Address::parse(text.substr(0, slash), "");
    const auto host = Ip::parse(address.host) ? address.host : normalize_hostname(address.host);
    if (!host) return std::nullopt;
    return Url{{address.tls, *host, parse_number<uint16_t>(address.port).value_or(0)},
               slash < text.size() ? std::string(text.substr(slash)) : "/"};
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::string> Registry::real_target(std::string_view target) const {
  const std::string path = decoded_path(target);
  const std::string folder = decoded_path(shown.path);
  const bool is_inside = folder.ends_with('/') ? path.starts_with(folder) : path == folder;
  if (path.empty() || !is_inside || could_leave_its_folder(path)) return std::nullopt;
  if (shown.path == real.path) return std::string(target);
  if (!target.starts_with(shown.path)) return std::nullopt;
  return cat(real.path, target.substr(shown.path.size()));
}

bool Registry::gets_credentials(std::string_view target) const {
  const std::string path = fs::path(decoded_path(target)).lexically_normal();
  return !authorization.empty() &&
         (account_folder.empty() || !path.starts_with(decoded_path(shown.path) + account_folder));
}

}  // namespace cloche::net
