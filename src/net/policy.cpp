#include "net/policy.h"

#include <dlfcn.h>
#include <idn2.h>

#include <algorithm>

#include "base/error.h"

namespace cloche::net {
namespace {

bool is_label(std::string_view text) {
  return !text.empty() && text.size() <= 63 && is_made_of(text, "-_");
}

std::string to_ascii(const std::string& text) {
  if (std::ranges::all_of(text, [](uint8_t c) { return c < 0x80; })) return text;
  // Loaded only now, since few runs need it, and every start would pay for it.
  static void* const library = dlopen("libidn2.so.0", RTLD_LAZY);
  if (library == nullptr) return "";
  const auto convert =
      reinterpret_cast<decltype(&idn2_to_ascii_8z)>(dlsym(library, "idn2_to_ascii_8z"));
  char* converted = nullptr;
  if (text.find('\0') != std::string::npos ||
      convert(text.c_str(), &converted, IDN2_NONTRANSITIONAL | IDN2_NFC_INPUT) != IDN2_OK) {
    return "";
  }
  std::string ascii = converted;
  reinterpret_cast<decltype(&idn2_free)>(dlsym(library, "idn2_free"))(converted);
  return ascii;
}

}  // namespace

std::optional<std::string> normalize_hostname(std::string_view text) {
  if (text.size() > 1024) return std::nullopt;
  std::string name = lowercase(to_ascii(std::string(text)));
  if (name.ends_with('.')) name.pop_back();
  const auto labels = split(name, '.');
  // Resolvers take 127.1 and 0x7f000001 for addresses.
  const bool is_number = labels.back().starts_with("0x") || parse_number<uint64_t>(labels.back());
  if (name.size() > 253 || is_number || !std::ranges::all_of(labels, is_label)) return std::nullopt;
  return name;
}

Domain Domain::parse(std::string_view text, std::string_view field) {
  std::string_view rest = trim(text);
  const auto refuse = [&](std::string_view remedy) {
    fail(Fault::InvalidRequest, field, " has ", quote(text), "; ", remedy);
  };
  if (rest.find('/') != std::string_view::npos) refuse("give a name, with no scheme or path");
  if (Ip::parse(rest) || Ip::parse(rest.substr(0, rest.rfind(':'))) || rest.starts_with('['))
    refuse("give a name, since an allowlist refuses addresses");
  Domain domain;
  if (const size_t colon = rest.rfind(':'); colon != std::string_view::npos) {
    domain.port = parse_number<uint16_t>(rest.substr(colon + 1)).value_or(0);
    if (domain.port == 0) refuse("a port must be from 1 to 65535");
    rest = rest.substr(0, colon);
  }
  domain.is_wildcard = rest.starts_with("*.");
  domain.name = normalize_hostname(rest.substr(domain.is_wildcard ? 2 : 0)).value_or("");
  if (rest == "*") refuse("for every name, set allow_network (--network) instead");
  if (domain.name.empty()) refuse("write it like example.com, *.example.com or example.com:443");
  return domain;
}

Policy::Policy(const std::optional<std::vector<std::string>>& domains, std::vector<Range> ranges)
    : ranges_(std::move(ranges)) {
  if (!domains) return;
  auto& parsed = domains_.emplace();
  for (const std::string& text : *domains) parsed.push_back(Domain::parse(text));
}

std::string Policy::check_host(std::string_view host, uint16_t port) const {
  if (Ip::parse(host)) return domains_ ? "it is an address, and allowed_domains has names" : "";
  const auto name = normalize_hostname(host);
  if (!name) return "it is not a valid name";
  if (!domains_) return "";
  bool is_listed = false;
  for (const Domain& domain : *domains_) {
    if (!domain.covers(*name)) continue;
    if (port == 0 || domain.port == 0 || domain.port == port) return "";
    is_listed = true;
  }
  return is_listed ? "allowed_domains has it with another port" : unlisted_;
}

std::string Policy::check_address(const Ip& address, const std::vector<Ip>& own) const {
  if (std::ranges::any_of(ranges_, [&](const Range& range) { return range.contains(address); }))
    return "";
  std::string_view kind = special_kind(address);
  if (kind.empty() && std::ranges::count(own, address) > 0) kind = "the host's own";
  return kind.empty() ? "" : cat("its address is ", kind, ", and not in allowed_ranges");
}

}  // namespace cloche::net
