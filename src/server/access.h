// Who is calling, and what they may do.
#pragma once

#include "base/progress.h"
#include "engine/admission.h"
#include "http/address.h"
#include "http/message.h"
#include "server/wrong_keys.h"

namespace cloche::server {

struct Caller {
  Tenant tenant;
  Ceilings ceilings;
  bool is_owner = false;  // The server's own user, who gains nothing by naming the host's files.
};

class Access {
 public:
  // Throws InvalidConfig for settings that contradict each other, or would let anyone in. If nobody
  // could get in, it makes a key. `config` must outlive it.
  Access(const Config& config, const http::Listener& listener, const Progress& progress);

  // True if callers may have different names.
  [[nodiscard]] bool admits_several() const;

  // Throws Forbidden for what a web page could have sent. It applies to every route.
  void screen(const http::Head& head) const;
  // Throws Unauthenticated, or QuotaExceeded after too many wrong keys.
  [[nodiscard]] Caller identify(const http::Socket& socket, const http::Head& head);

 private:
  void add_secret(std::string name, std::string_view secret);
  [[nodiscard]] Caller caller_of(std::string name, const Quota& quota, Ceilings ceilings) const;
  [[nodiscard]] Caller guest(std::string name) const;

  const Config& config_;
  bool is_unix_;
  std::vector<Key> keys_;
  WrongKeys wrong_keys_;
};

}  // namespace cloche::server
