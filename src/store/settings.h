// Where images and layers are kept, and where they may come from. docs/images.md has each setting.
#pragma once

#include <cstdint>
#include <string>

namespace cloche::store {

struct Bucket {
  std::string name;  // Empty if there is none.
  std::string region, endpoint;
  std::string prefix = "cloche";
  std::string signing_key;
  bool upload = true;
  std::string access_key, secret_key, session_token;
};

struct Settings {
  std::string cache_dir, data_dir;
  int64_t cache_max_mb = 10 * 1024L;
  bool offline = false;
  std::string asset_url, asset_sha256;
  Bucket s3;
};

}  // namespace cloche::store
