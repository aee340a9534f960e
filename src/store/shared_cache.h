// The cache that hosts share through an S3 bucket.
//
//   PREFIX/v1/KIND/KEY        a signature, and then a bundle's list
//   PREFIX/v1/parts/SHA256    the bundle's parts
//
// The signature covers KIND/KEY too, so that one entry cannot be passed off as another. Whatever
// goes wrong here is only a warning.
#pragma once

#include "base/error.h"
#include "store/bundle.h"
#include "store/curl.h"
#include "store/settings.h"

namespace cloche::store {

class SharedCache {
 public:
  // `settings` must outlive it. With no bucket, or offline, it fetches and uploads nothing.
  SharedCache(Store& store, const Settings& settings, Progress progress)
      : store_(store), settings_(settings), bucket_(settings.s3), progress_(std::move(progress)) {}

  // As Store::obtain, but it looks in the bucket before it builds, and shares what it has.
  Task<Entry> obtain(Key key, Names names, Build build);

  // Empty if the bucket has no valid entry.
  Task<Files> fetch(Key key, Names names);
  // Uploads an entry unless the bucket has it. If `is_new`, replaces the bucket's copy.
  Task<> share(Key key, const Entry& entry, bool is_new);

 private:
  [[nodiscard]] bool is_available() const;
  [[nodiscard]] Transfer request_for(std::string_view path, std::string_view checksum) const;
  Task<std::string> read_list(const Key& key);
  Task<> upload(const Key& key, const Entry& entry);
  Task<> put(std::string path, fs::path file, std::string checksum);
  void warn(std::string_view what, const Error& error);

  Store& store_;
  const Settings& settings_;
  const Bucket& bucket_;
  Progress progress_;
};

}  // namespace cloche::store
