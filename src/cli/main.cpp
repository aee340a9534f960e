#include <unistd.h>

#include <csignal>

#include "cli/commands.h"
#include "cli/own_process.h"

namespace cloche::cli {
namespace {

// Resets the process state that may have been inherited from the parent.
void reset_inherited_state() {
  // Otherwise the next file that we open would be taken for a closed stdin, stdout or stderr.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  for (const int reported_as_an_error : {SIGPIPE, SIGXFSZ})
    (void)signal(reported_as_an_error, SIG_IGN);
  (void)signal(SIGCHLD, SIG_DFL);
  allow_open_files(16'384);
}

int dispatch(std::vector<std::string> words, Context& context) {
  if (const auto text = parse_arguments(std::move(words), context.arguments)) {
    Console::print(*text);
    return 0;
  }
  context.console = {.quiet = context.arguments.quiet, .json = context.arguments.json};
  context.config = load_config();
  switch (context.arguments.verb) {
    case Verb::Run: return run(context);
    case Verb::Shell: return shell(context);
    case Verb::Batch: return batch(context);
    case Verb::Serve: return serve(context);
    case Verb::Ps: return list_work(context);
    case Verb::Kill: return kill_work(context);
    case Verb::Network: return set_network(context);
    case Verb::Url: return print_port_url(context);
    case Verb::Mcp: return mcp(context);
    case Verb::Doctor: return doctor(context);
    case Verb::Prefetch: return prefetch(context);
    case Verb::CacheList: return list_cache(context);
    case Verb::CachePrune: return prune_cache(context);
    default: return manage_images(context);
  }
}

}  // namespace
}  // namespace cloche::cli

int main(int argc, char** argv) {
  using namespace cloche::cli;
  reset_inherited_state();
  Context context{.assets = cloche::embedded_assets()};
  try {
    return dispatch({argv + std::min(argc, 1), argv + argc}, context);
  } catch (const BrokenPipe&) {
    return kExitBrokenPipe;
  } catch (const std::exception& error) {
    return Console{.json = context.arguments.json}.abort(cloche::as_error(error));
  }
}
