// Who is calling, and what they may do.
#pragma once

#include "base/progress.h"
#include "http/address.h"
#include "http/connection.h"
#include "http/message.h"
#include "scheduler/admission.h"
#include "server/core/wrong_keys.h"

namespace cloche::server {

struct Caller {
  Tenant tenant;
  Ceilings ceilings;
  bool is_owner = false;  // The server's own user, who gains nothing by naming the host's files.
  bool is_admin = false;  // May list and end every caller's work.
};

class Access {
 public:
  // Throws InvalidConfig for settings that contradict each other, or would let anyone in. Generates
  // a key if no caller could authenticate.
  Access(const Config& config, const http::Listener& listener, const Progress& progress);

  // Takes the keys, the quotas and the ceilings from `fresh`. If it throws, nothing has changed.
  void reload(const Config& fresh, const http::Listener& listener, const Progress& progress);
  [[nodiscard]] Quota quota_of(const std::string& name) const;
  // Nothing if it is the name of a key that has been removed.
  [[nodiscard]] std::optional<Caller> caller_named(const std::string& name) const;

  // True if callers may have different names.
  [[nodiscard]] bool admits_several() const;

  // These two throw Forbidden for what a web page could have sent. The second is for the API.
  void refuse_pages(const http::Head& head) const;
  void check_origin(const http::Head& head) const;
  // Throws Unauthenticated, or QuotaExceeded after too many wrong keys.
  [[nodiscard]] Caller identify(const http::Connection& connection, const http::Head& head);
  // True if `identify` would still give that name.
  [[nodiscard]] bool still_admits(const std::string& name, const http::Connection& connection,
                                  const http::Head& head) const;
  // True if it has what `identify` would try as a key.
  [[nodiscard]] static bool offers_key(const http::Head& head);
  // For a request that goes to a sandbox of `owner`'s. The sandbox can see whether a line was
  // removed, so another's key stays if it is short enough to guess.
  void remove_keys(http::Head& request, const std::string& owner) const;

 private:
  [[nodiscard]] const Key* key_with_secret(std::string_view secret) const;
  [[nodiscard]] Caller caller_for(const Key* by_secret, const http::Connection& connection,
                                  bool has_secret) const;
  void add_secret(std::string name, std::string_view secret);
  [[nodiscard]] Caller caller_of(std::string name, const Quota& quota, Ceilings ceilings) const;
  [[nodiscard]] Caller keyless(std::string name) const;

  Config config_;
  bool is_unix_;
  std::vector<Key> keys_;
  WrongKeys wrong_keys_;
};

}  // namespace cloche::server
