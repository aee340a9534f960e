// One route: how it is found, who may call it, and what the OpenAPI document says of it.
#pragma once

#include "api/json/schema.h"
#include "server/core/exchange.h"
#include "server/core/service.h"

namespace cloche::server {

using Handler = Task<>(Service& service, Exchange& exchange, const Caller& caller);

enum class Auth : uint8_t {
  Open,     // Any caller, even without authentication.
  Known,    // Authenticated callers, even during a drain, which the route may help to end.
  Working,  // Authenticated callers, except during a drain.
};

struct Body {
  Schema schema;
  std::string_view type = http::kJson;
};

struct Route {
  std::string_view method;
  std::string_view path;  // A name in braces stands for any one segment.
  Handler* handle = nullptr;
  Auth auth = Auth::Working;

  std::string_view id, summary;
  Schema::Properties query;  // A Call refuses any other parameter.
  std::optional<Body> request;
  Body reply;
  bool may_stream = true;  // If the caller accepts JSON lines, the reply is the last of them.
  bool reply_may_be_503 = false;
};

using Routes = std::vector<Route>;

// `pattern` is a route's path.
inline bool matches_route(std::string_view pattern, std::string_view path) {
  return std::ranges::equal(split(pattern, '/'), split(path, '/'),
                            [](std::string_view wanted, std::string_view given) {
                              return wanted.starts_with('{') || wanted == given;
                            });
}

}  // namespace cloche::server
