// Transfers that run the curl program. So the user's proxy and CA settings for curl apply, and
// `cloche` starts without loading libcurl and its dozen libraries.
#pragma once

#include "base/error.h"
#include "store/store.h"

namespace cloche::store {

struct Transfer {
  std::string url;
  // Passed in curl's config file, so that no other process can read them on the command line.
  std::vector<std::pair<std::string, std::string>> options;
  uint64_t most = UINT64_MAX;  // The largest reply to accept, in bytes.
};

// The server answered with a status other than success.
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
std::string redacted_url(std::string url);

}  // namespace cloche::store
