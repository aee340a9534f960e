#include "image/release.h"

#include "base/authority.h"
#include "base/error.h"
#include "base/hash.h"
#include "image/curl.h"

namespace cloche::image {
namespace {

std::string prefix_of(const Release& release) { return cat("cloche-", release.architecture, '-'); }

// Whoever can change the files on the way can change their list too.
bool is_safe_route(std::string_view url) {
  if (url.starts_with("https://") || url.starts_with("file://")) return true;
  const auto pieces = split(url, '/');
  const auto authority = pieces.size() > 2 ? pieces[2] : "";
  return authority.find('@') == std::string_view::npos && names_loopback(host_in(authority));
}

}  // namespace

Task<fs::path> write_release(const Release& release, const Entry& image, fs::path folder) {
  const std::string prefix = prefix_of(release);
  std::string list = co_await wrap(image, release.names, folder, prefix);
  write_file(folder / (prefix + "recipe"), release.key.name());
  list += cat(digest_of(release.key.name()), "  ", prefix, "recipe\n");
  write_file(folder / (prefix + "SHA256SUMS"), list);
  co_return folder / (prefix + "SHA256SUMS");
}

Task<Files> download_release(const Release& release, const Settings& settings, const Store& store,
                             Progress progress) {
  const std::string base = settings.asset_url + (settings.asset_url.ends_with('/') ? "" : "/");
  if (settings.asset_sha256.empty() && !is_safe_route(base)) {
    fail(Fault::InvalidConfig, "asset_url is ", shown_url(base),
         "; give an https:// or file:// URL, or set asset_sha256 too");
  }
  progress(cat("downloading the image from ", shown_url(base)));
  const std::string remedy = "check asset_url (CLOCHE_ASSET_URL), or unset it to build the image";
  Parcel parcel{.prefix = prefix_of(release), .remedy = remedy};
  parcel.fetch = [&](const std::string& part) { return download(store, base + part, remedy); };
  const std::string name = parcel.prefix + "SHA256SUMS";
  const Fd list = co_await download(store, base + name, remedy, kChunk);
  if (!settings.asset_sha256.empty())
    co_await verify(list.get(), settings.asset_sha256, name, "check asset_sha256");
  parcel.list = read_at(list.get(), 0, kChunk);
  if (checksum_in(parcel.list, parcel.prefix + "recipe") != digest_of(release.key.name())) {
    fail(Fault::AssetNotFound, "the files at ", shown_url(base),
         " are not for this version of Cloche; ", remedy);
  }
  co_return co_await unwrap(store, parcel, release.names);
}

}  // namespace cloche::image
