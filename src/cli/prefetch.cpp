// `cloche prefetch`
#include "cli/commands.h"
#include "cli/run_plan.h"
#include "engine/engine.h"

namespace cloche::cli {
namespace {

std::string parse_architecture(const std::string& text) {
  const std::string name = lowercase(text);
  if (name == "x86_64" || name == "amd64" || name == "x86-64") return "x86_64";
  if (name == "aarch64" || name == "arm64") return "aarch64";
  refuse("--arch is ", quote(text), "; choose x86_64 or aarch64");
}

// For a cache that will be copied to other hosts. They make their own layers and snapshots.
Task<int> fetch_image(const Context& context, std::string architecture) {
  const Arguments& given = context.arguments;
  if (given.language || given.memory || given.cpus || given.disk || !given.packages.empty() ||
      !given.requirements.empty() || !image::is_recipe(given.image.value_or("default"))) {
    refuse("for another architecture only a recipe's image can be fetched; give --arch alone");
  }
  Engine engine(context.config, context.assets, context.console.progress());
  const std::string name = given.image.value_or("default");
  co_await engine.library().obtain(name, nullptr, architecture);
  context.console.progress()(cat("the image for ", architecture, " is ready"));
  co_return 0;
}

Task<int> fetch_all(const Context& context, Request request, std::vector<Language> languages) {
  const Progress progress = context.console.progress();
  Engine engine(context.config, context.assets, progress);
  co_await engine.open();
  for (const Language language : languages) {
    request.language = language;
    co_await engine.start(request);  // A restore proves that the snapshot works.
    const Imports resident = engine.unless_in_vain(imports_for_session(request), request);
    if (resident) co_await engine.start(request, resident);
    progress(cat(name_of(language), " is ready"));
  }
  co_return 0;
}

}  // namespace

int prefetch(const Context& context) {
  const Arguments& arguments = context.arguments;
  Latch stop;
  if (arguments.arch && parse_architecture(*arguments.arch) != image::own_architecture())
    return run_interruptibly(fetch_image(context, parse_architecture(*arguments.arch)), stop);
  Request request = shared_request(arguments, context.config.ceilings);
  std::vector languages = {Language::Python, Language::JavaScript, Language::TypeScript,
                           Language::Shell};
  if (arguments.language) request.language = parse_language(*arguments.language);
  if (arguments.language || !request.packages.empty()) languages = {request.language};
  validate(request, context.config.ceilings);
  return run_interruptibly(fetch_all(context, request, languages), stop);
}

}  // namespace cloche::cli
