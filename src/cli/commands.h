// The commands. Each returns its exit code, or throws.
#pragma once

#include "base/assets.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "config/config.h"
#include "io/async.h"

namespace cloche::cli {

struct Context {
  Arguments arguments;
  Config config;
  Assets assets;
  Console console;
};

int run(const Context& context);
int shell(const Context& context);
int batch(const Context& context);
int serve(const Context& context);
int list_work(const Context& context);
int kill_work(const Context& context);
int set_network(const Context& context);
int print_port_url(const Context& context);
int mcp(const Context& context);
int doctor(const Context& context);
int prefetch(const Context& context);
int manage_images(const Context& context);
int list_cache(const Context& context);
int prune_cache(const Context& context);

// Runs an event loop for `task`. Ctrl-C sets `stop`, and cancels the task if it has not ended
// `grace` later; the exit code is then 130.
int run_interruptibly(Task<int> task, Latch& stop, Duration grace = 0s);

}  // namespace cloche::cli
