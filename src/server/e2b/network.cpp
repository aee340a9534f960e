#include "server/e2b/network.h"

#include "net/ip.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr std::string_view kAllAddresses = "0.0.0.0/0";

}  // namespace

FieldReaders::value_type not_served(std::string_view name) {
  return {name, [name](const Field& in) {
            const json::value& value = in.value;
            if (value == json::value(false) || value == json::value(json::array()) ||
                value == json::value(json::object()))
              return;
            refuse("Cloche does not serve E2B's option ", name, "; leave it out");
          }};
}

FieldReaders NetworkRequest::readers() {
  using In = const Field&;
  return {{"allow_internet_access", [this](In in) { wants_internet = in.flag(); }},
          {"allowPublicTraffic", [this](In in) { is_public = in.flag(); }},
          {"allowOut", [this](In in) { allowed_ = in.texts(); }},
          {"denyOut", [this](In in) { denied_ = in.texts(); }},
          not_served("dnsServers"),
          not_served("egressProxy"),
          not_served("exposeLocalhostPorts"),
          not_served("httpsPorts"),
          not_served("maskRequestHost"),
          not_served("rules")};
}

// An empty allowlist, unlike no network at all, makes each refusal known.
json::object NetworkRequest::policy(const Ceilings& ceilings) const {
  for (const std::string& range : denied_) {
    if (range != kAllAddresses)
      refuse("denyOut has ", quote(range), ", and Cloche can deny only ", kAllAddresses,
             "; name the hosts to allow in allowOut");
  }
  const bool wants_all =
      (wants_internet && denied_.empty()) || std::ranges::count(allowed_, kAllAddresses) > 0;
  for (const std::string& host : allowed_) {
    if (!wants_all && net::Ip::parse(std::string(split(host, '/')[0])))
      refuse("allowOut has the address ", quote(host),
             ", and Cloche allows only names; give the host's name");
  }
  if (!ceilings.allow_network) return {};
  json::object fields;
  if (wants_all && ceilings.e2b_internet) {
    fields["allow_network"] = true;
  } else {
    fields["allowed_domains"] = ceilings.e2b_internet ? array_of(allowed_) : json::array();
  }
  fields["allow_registries"] =
      wants_all && ceilings.allow_registries == true && ceilings.allow_unlisted;
  return fields;
}

std::string notices_in(const Result& result, const Ceilings& ceilings) {
  std::string lines;
  for (const auto& [host, port, reason] : result.denied) {
    lines +=
        cat("cloche: denied ", printable(host), ':', port, ": ",
            ceilings.e2b_internet ? reason : "this server's setting e2b_internet is off", '\n');
  }
  for (const Warning& warning : result.warnings) {
    using enum WarningCode;
    for (const WarningCode code :
         {StateLost, WorkLost, InterpreterRestarted, ProcessOutOfMemory, DisplayDropped}) {
      if (warning.code == code) lines += cat("cloche: ", warning.message, '\n');
    }
  }
  return lines;
}

}  // namespace cloche::server::e2b
