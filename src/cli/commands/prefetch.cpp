// `cloche prefetch`
#include "api/validation.h"
#include "cli/commands.h"
#include "cli/run/plan.h"
#include "sandbox/engine.h"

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
  if (given.language || given.memory || given.cpus || given.disk || given.root ||
      !given.packages.empty() || !given.requirements.empty() ||
      !image::is_recipe(given.image.value_or("default"))) {
    refuse("for another architecture only a recipe's image can be fetched; give --arch alone");
  }
  Engine engine(context.config, context.assets, context.console.progress());
  const std::string name = given.image.value_or("default");
  co_await engine.library().obtain(name, nullptr, architecture);
  context.console.progress()(cat("the image for ", architecture, " is ready"));
  co_return 0;
}

Task<int> fetch_all(const Context& context, SandboxSpec spec, std::vector<Language> languages) {
  const Progress progress = context.console.progress();
  Engine engine(context.config, context.assets, progress);
  co_await engine.open();
  co_await engine.importer().pull_if_missing(spec.image, progress);
  for (const Language language : languages) {
    spec.language = language;
    co_await engine.start(spec);  // A restore proves that the snapshot works.
    const Imports for_sessions =
        engine.skip_if_failed_recently(imports_for_session(spec, ExecSpec()), spec);
    if (for_sessions) co_await engine.start(spec, for_sessions);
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
  SandboxSpec spec = shared_spec(arguments, context.config.ceilings).sandbox;
  std::vector languages(kLanguages.begin(), kLanguages.end());
  if (arguments.language) spec.language = parse_language(*arguments.language);
  if (arguments.language || !spec.packages.empty()) languages = {spec.language};
  validate(spec, context.config.ceilings);
  return run_interruptibly(fetch_all(context, spec, languages), stop);
}

}  // namespace cloche::cli
