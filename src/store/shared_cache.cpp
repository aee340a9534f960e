#include "store/shared_cache.h"

#include "base/hash.h"

namespace cloche::store {
namespace {

constexpr Duration kRetryDelay = 5min;  // After a failure, so that not every run waits to fail.
constexpr uint64_t kLargestObject = 5 * 1024UL * kMiB;  // S3 takes no more in one request.
constexpr size_t kSignatureLine = 65;

}  // namespace

bool SharedCache::is_available() const {
  return !bucket_.name.empty() && !settings_.offline &&
         !store_.is_deferred("bucket " + request_for("", "").url);
}

Transfer SharedCache::request_for(std::string_view path, std::string_view checksum) const {
  std::string url = bucket_.endpoint;
  if (url.empty()) url = cat("https://s3.", bucket_.region, ".amazonaws.com");
  if (url.ends_with('/')) url.pop_back();
  Transfer transfer{cat(url, '/', bucket_.name, '/', bucket_.prefix, "/v1/", path)};
  transfer.most = kLargestObject;
  if (bucket_.access_key.empty()) return transfer;
  transfer.options = {{"aws-sigv4", cat("aws:amz:", bucket_.region, ":s3")},
                      {"user", cat(bucket_.access_key, ':', bucket_.secret_key)},
                      {"header", cat("x-amz-content-sha256: ", checksum)}};
  if (!bucket_.session_token.empty())
    transfer.options.emplace_back("header", "x-amz-security-token: " + bucket_.session_token);
  return transfer;
}

void SharedCache::warn(std::string_view what, const Error& error) {
  const auto* answer = dynamic_cast<const HttpError*>(&error);
  const int kind = answer != nullptr ? answer->status / 100 : 0;
  std::string_view remedy;
  if (kind == 3) remedy = "; set s3_region to the bucket's own region, and check s3_endpoint";
  if (kind == 4) remedy = "; check the bucket and its credentials";
  if (error.fault() == Fault::DownloadFailed && remedy.empty())
    store_.defer("bucket " + request_for("", "").url, kRetryDelay);
  progress_(cat("warning: ", what, " the S3 cache: ", error.what(), remedy));
}

// Returns the entry's checksum list, or "" if the bucket has no such entry.
Task<std::string> SharedCache::read_list(const Key& key) {
  Transfer transfer = request_for(key.name(), digest_of(""));
  transfer.most = kChunk;
  std::string text;
  try {
    const Fd reply = co_await run_curl(store_, std::move(transfer));
    text = read_at(reply.get(), 0, kChunk);
  } catch (const Error& error) {
    if (error.fault() != Fault::AssetNotFound) throw;
    co_return "";
  }
  const std::string list = text.substr(std::min(kSignatureLine, text.size()));
  const std::string signature = signature_of(cat(key.name(), '\n', list), bucket_.signing_key);
  // Hashes are compared, so the time that it takes tells nothing of the signature.
  if (digest_of(text.substr(0, kSignatureLine)) == digest_of(signature + '\n')) co_return list;
  fail(Fault::ChecksumMismatch, "its manifest is not signed with this host's s3_signing_key");
}

Task<Files> SharedCache::fetch(Key key, Names names) {
  if (!is_available()) co_return Files();
  try {
    Bundle bundle{.remedy = "it was rejected"};
    bundle.list = co_await read_list(key);
    if (bundle.list.empty()) co_return Files();
    if (key.kind != "pins") progress_(cat("fetching the ", key.kind, " from S3: ", key.label));
    bundle.fetch = [&](const std::string& part) {
      return run_curl(store_,
                      request_for("parts/" + checksum_in(bundle.list, part), digest_of("")));
    };
    co_return co_await read_bundle(store_, bundle, std::move(names));
  } catch (const Error& error) {
    warn(cat("the ", key.kind, " will be made here, as it cannot be had from"), error);
  }
  co_return Files();
}

Task<> SharedCache::put(std::string path, fs::path file, std::string checksum) {
  Transfer transfer = request_for(path, checksum);
  transfer.options.emplace_back("upload-file", file);
  co_await run_curl(store_, std::move(transfer));
}

// The manifest goes last, so nobody finds half an entry.
Task<> SharedCache::upload(const Key& key, const Entry& entry) {
  if (key.kind != "pins") progress_(cat("sharing the ", key.kind, " through S3: ", key.label));
  const Workspace work = store_.workspace();
  Names names;
  for (const auto& [name, file] : entry.files()) names.push_back(name);
  const std::string list = co_await write_bundle(entry, names, work.path(), "");
  for (const auto& name : names) {
    const std::string checksum = checksum_in(list, name + ".zst");
    co_await put("parts/" + checksum, work.path() / (name + ".zst"), checksum);
  }
  const std::string manifest =
      cat(signature_of(cat(key.name(), '\n', list), bucket_.signing_key), '\n', list);
  write_file(work.path() / "manifest", manifest);
  co_await put(key.name(), work.path() / "manifest", digest_of(manifest));
}

Task<> SharedCache::share(Key key, const Entry& entry, bool is_new) {
  if (!bucket_.upload || !is_available()) co_return;
  const std::string retry_key = cat("share ", request_for(key.name(), "").url, entry.id());
  if (!is_new && store_.is_deferred(retry_key)) co_return;
  store_.defer(retry_key, kRetryDelay);
  try {
    std::string list;
    if (!is_new) list = co_await read_list(key);
    if (list.empty()) co_await upload(key, entry);
    store_.defer(retry_key, 24h);  // By then the bucket may have dropped it.
  } catch (const Error& error) {
    warn(cat("the ", key.kind, " was not added to"), error);
  }
}

Task<Entry> SharedCache::obtain(Key key, Names names, Build build) {
  bool is_new = false;
  const Build get = [&]() -> Task<Files> {
    Files files = co_await fetch(key, names);
    is_new = files.empty();
    if (is_new) files = co_await build();
    co_return files;
  };
  Entry entry = co_await store_.obtain(key, get);
  co_await share(key, entry, is_new);
  co_return entry;
}

}  // namespace cloche::store
