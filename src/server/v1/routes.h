// Cloche's own API. Each file of this folder lists its routes at its end.
#pragma once

#include "server/core/route.h"

namespace cloche::server {

Routes run_routes();
Routes judge_routes();
Routes status_routes();
Routes session_routes();
Routes command_routes();
Routes checkpoint_routes();
Routes network_routes();
Routes file_routes();
Routes path_routes();
Routes image_routes();
Routes work_routes();

// The query parameter of the routes that run code.
inline Schema::Properties::value_type output_parameter() {
  const Schema flag = Schema::boolean().by_default(true);
  return {"output", flag.described("In a stream: send stdout and stderr as events.").optional()};
}

}  // namespace cloche::server
