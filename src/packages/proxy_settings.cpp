#include "packages/proxy_settings.h"

#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>

namespace cloche {
namespace {

namespace json = boost::json;

constexpr Duration kProxySettingsLife = 1min;  // Some registries' tokens are renewed every hour.

// Loading the system's authorities is slow, so the folders share what they can.
class TlsContexts {
 public:
  TlsContexts(const net::Settings& settings, const http::TlsContext& usual)
      : settings_(settings), made_{{{{}, "", "", true}, usual}} {}

  http::TlsContext for_folder(const json::value& folder) {
    auto authorities = json::value_to<std::vector<std::string>>(folder.at("authorities"));
    const http::TlsFiles own{folder.at("certificate").as_string().c_str(),
                             folder.at("key").as_string().c_str()};
    const bool verifies = folder.at("verifies").as_bool();
    http::TlsContext& context = made_[{authorities, own.certificate, own.key, verifies}];
    if (context) return context;
    authorities.push_back(settings_.extra_ca);
    context = http::client_tls_with(authorities, own);
    if (!verifies) http::stop_verifying(context);
    return context;
  }

 private:
  const net::Settings& settings_;
  std::map<std::tuple<std::vector<std::string>, std::string, std::string, bool>, http::TlsContext>
      made_;
};

net::Registries registries_from(const json::value& answer, TlsContexts contexts) {
  net::Registries registries{
      .guest_settings = json::value_to<std::map<std::string, std::string>>(answer.at("settings"))};
  for (const json::value& folder : answer.at("folders").as_array()) {
    const auto text = [&](const char* name) {
      return json::value_to<std::string>(folder.at(name));
    };
    const auto shown = net::Url::parse(text("shown"));
    const auto real = net::Url::parse(text("real"));
    if (!shown || !real) {
      fail(Fault::InvalidConfig, "the registry ", quote(text("real")),
           " has no valid URL; correct it in pip's, npm's or apt's settings, or in registry_urls");
    }
    registries.folders.push_back(
        {.shown = *shown,
         .real = *real,
         .authorization = text("authorization"),
         .credentials = json::value_to<std::vector<std::string>>(folder.at("credentials")),
         .account_folder = text("account_folder"),
         .tls = contexts.for_folder(folder),
         .proxy = text("proxy")});
  }
  return registries;
}

}  // namespace

Task<net::ProxySettings> ProxySettingsSource::obtain(const net::Outgoing& outgoing) {
  net::ProxySettings wanted;
  if (!outgoing.needs_proxy()) co_return wanted;
  const Mutex::Lock lock(reading_);
  co_await lock.acquire();
  if (!known_.tls || Clock::now() > expiry_) {
    co_await off_thread([&] { wanted.tls = http::client_tls_with({settings_.extra_ca}); });
    known_ = wanted;
    expiry_ = Clock::now() + kProxySettingsLife;
  }
  if (outgoing.allow_registries && !known_.registries) co_await read_registries();
  wanted = known_;
  if (!outgoing.allow_registries) wanted.registries = nullptr;
  co_return wanted;
}

Task<> ProxySettingsSource::read_registries() {
  const InstallJob job{.task = "registries",
                       .subjects = settings_.registry_urls,
                       .is_query = true,
                       .fault = Fault::InvalidConfig};
  const Fd answer = co_await installer_.run(job, progress_);
  std::shared_ptr<const net::Registries> registries;
  co_await off_thread([&] {
    registries = std::make_shared<net::Registries>(registries_from(
        json::parse(read_all(reopen(answer.get()).get())), TlsContexts(settings_, known_.tls)));
  });
  known_.registries = registries;
}

}  // namespace cloche
