#include "image/release.h"

#include "base/authority.h"
#include "base/error.h"
#include "base/hash.h"
#include "store/curl.h"

namespace cloche::image {
namespace {

std::string prefix_of(const Release& release) { return cat("cloche-", release.architecture, '-'); }

// Whoever can tamper with the files in transit can change their checksum list too.
bool is_trusted_transport(std::string_view url) {
  if (url.starts_with("https://") || url.starts_with("file://")) return true;
  const auto pieces = split(url, '/');
  const auto authority = pieces.size() > 2 ? pieces[2] : "";
  return authority.find('@') == std::string_view::npos && is_loopback_host(host_in(authority));
}

}  // namespace

Task<fs::path> write_release(const Release& release, const store::Entry& image, fs::path folder) {
  const std::string prefix = prefix_of(release);
  std::string list = co_await store::write_bundle(image, release.names, folder, prefix);
  write_file(folder / (prefix + "recipe"), release.key.name());
  list += cat(digest_of(release.key.name()), "  ", prefix, "recipe\n");
  write_file(folder / (prefix + "SHA256SUMS"), list);
  co_return folder / (prefix + "SHA256SUMS");
}

Task<store::Files> download_release(const Release& release, const store::Settings& settings,
                                    const store::Store& store, Progress progress) {
  const std::string base = settings.asset_url + (settings.asset_url.ends_with('/') ? "" : "/");
  if (settings.asset_sha256.empty() && !is_trusted_transport(base)) {
    fail(Fault::InvalidConfig, "asset_url is ", store::redacted_url(base),
         "; give an https:// or file:// URL, or set asset_sha256 too");
  }
  progress(cat("downloading the image from ", store::redacted_url(base)));
  const std::string remedy = "check asset_url (CLOCHE_ASSET_URL), or unset it to build the image";
  store::Bundle bundle{.prefix = prefix_of(release), .remedy = remedy};
  bundle.fetch = [&](const std::string& part) {
    return store::download(store, base + part, remedy);
  };
  const std::string name = bundle.prefix + "SHA256SUMS";
  const Fd list = co_await store::download(store, base + name, remedy, kChunk);
  if (!settings.asset_sha256.empty())
    co_await store::verify(list.get(), settings.asset_sha256, name, "check asset_sha256");
  bundle.list = read_at(list.get(), 0, kChunk);
  if (store::checksum_in(bundle.list, bundle.prefix + "recipe") != digest_of(release.key.name())) {
    fail(Fault::AssetNotFound, "the files at ", store::redacted_url(base),
         " are not for this version of Cloche; ", remedy);
  }
  co_return co_await store::read_bundle(store, bundle, release.names);
}

}  // namespace cloche::image
