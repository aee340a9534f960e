// Transfers, by the curl program. So proxies and authorities are as the user has set them for it,
// and `cloche` starts without loading libcurl and its dozen libraries.
#pragma once

#include "base/error.h"
#include "image/store.h"

namespace cloche::image {

struct Transfer {
  std::string url;
  // As in curl's config file, which is how they are passed: no other process can read them.
  std::vector<std::pair<std::string, std::string>> options;
  uint64_t most = UINT64_MAX;  // Bytes of the reply.
};

// A server has answered, and not with success.
struct HttpError : Error {
  explicit HttpError(int code)
      : Error(code == 404 ? Fault::AssetNotFound : Fault::DownloadFailed,
              cat("the server answered with status ", code)),
        status(code) {}
  int status;
};

// Returns the reply. Throws AssetNotFound or DownloadFailed, with the cause alone.
Task<Fd> run_curl(const Store& store, Transfer transfer);
// Follows redirects. Its errors name the URL, and end in `remedy`.
Task<Fd> download(const Store& store, std::string url, std::string remedy,
                  uint64_t most = UINT64_MAX);

// Without a password or a query, either of which may be a secret.
std::string shown_url(std::string url);

}  // namespace cloche::image
