// `cloche prefetch`
#include <sys/utsname.h>

#include "cli/commands.h"
#include "cli/run_plan.h"
#include "engine/engine.h"

namespace cloche::cli {
namespace {

void check_architecture(const std::string& wanted) {
  utsname host{};
  uname(&host);
  std::string name = lowercase(wanted);
  if (name == "amd64" || name == "x86-64") name = "x86_64";
  if (name == "arm64") name = "aarch64";
  if (name == host.machine) return;
  fail(Fault::InvalidRequest, "--arch is ", quote(wanted), ", but guests have their host's ",
       "architecture, ", host.machine, "; prefetch on a host of that kind");
}

Task<int> fetch_all(const Context& context, Request request, std::vector<Language> languages) {
  const Progress progress = context.console.progress();
  Engine engine(context.config, context.assets, progress);
  co_await engine.open();
  for (const Language language : languages) {
    request.language = language;
    co_await engine.start(request);  // A restore proves that the snapshot works.
    progress(cat(name_of(language), " is ready"));
  }
  co_return 0;
}

}  // namespace

int prefetch(const Context& context) {
  const Arguments& arguments = context.arguments;
  if (arguments.arch) check_architecture(*arguments.arch);
  const Request request = shared_request(arguments, context.config.ceilings);
  validate(request, context.config.ceilings);
  std::vector languages = {Language::Python, Language::JavaScript, Language::TypeScript,
                           Language::Shell};
  if (arguments.language) languages = {parse_language(*arguments.language)};
  Latch stop;
  return run_interruptibly(fetch_all(context, request, languages), stop);
}

}  // namespace cloche::cli
