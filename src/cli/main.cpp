#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.h"

namespace cloche::cli {
namespace {

// Undoes what a parent may have left us with.
void settle_process() {
  // Otherwise the next file that we open would be taken for a closed stdin, stdout or stderr.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  for (const int reported_as_an_error : {SIGPIPE, SIGXFSZ})
    (void)signal(reported_as_an_error, SIG_IGN);
  (void)signal(SIGCHLD, SIG_DFL);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 16'384));
    setrlimit(RLIMIT_NOFILE, &files);
  }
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
    case Verb::Batch: return batch(context);
    case Verb::Serve: return serve(context);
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
  settle_process();
  Context context{.assets = cloche::embedded_assets()};
  try {
    return dispatch({argv + std::min(argc, 1), argv + argc}, context);
  } catch (const BrokenPipe&) {
    return kExitBrokenPipe;
  } catch (const std::exception& error) {
    return Console{.json = context.arguments.json}.abort(cloche::as_error(error));
  }
}
