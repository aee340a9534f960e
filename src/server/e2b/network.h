// Turns what one of E2B's clients asks of the network into what the operator lets it have.
#pragma once

#include "api/ceilings.h"
#include "api/json/reader.h"
#include "api/result.h"

namespace cloche::server::e2b {

// For a field that is refused by name, unless it is empty.
FieldReaders::value_type not_served(std::string_view name);

class NetworkRequest {
 public:
  // They refer to this object.
  FieldReaders readers();
  // The fields of a request for a session, or of `set_network`.
  [[nodiscard]] boost::json::object policy(const Ceilings& ceilings) const;

  bool wants_internet = true;
  bool is_public = true;  // Its ports need no token.

 private:
  std::vector<std::string> allowed_, denied_;
};

// Lines for stderr, since E2B's results have no place for refused connections, or for warnings.
std::string notices_in(const Result& result, const Ceilings& ceilings);

}  // namespace cloche::server::e2b
