#pragma once

#include "server/core/route.h"

namespace cloche::server {

// OpenAPI 3.1.
boost::json::object openapi_document(const Routes& routes);

}  // namespace cloche::server
