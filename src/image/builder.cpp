#include "image/builder.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <ranges>

#include "base/codec.h"
#include "base/process.h"
#include "jail/apparmor.h"
#include "store/host_command.h"

namespace cloche::image {
namespace {

// The prefix that runs a command as root in new namespaces. When those end, all of the command's
// processes and mounts go with them.
Task<store::Argv> namespace_prefix() {
  if (const store::Argv missing = Builder::missing_packages(); !missing.empty()) {
    fail(Fault::MissingDependency, "building an image needs more tools; run `sudo apt-get install ",
         join(missing, " "), '`');
  }
  store::Argv prefix = {require_program("unshare", "util-linux"), "--mount", "--pid",
                        "--kill-child", "--mount-proc"};
  if (geteuid() != 0) prefix.insert(prefix.end(), {"--map-root-user", "--map-auto"});

  store::Filter probe{prefix.front(), store::Argv(prefix.begin() + 1, prefix.end())};
  probe.arguments.emplace_back("/bin/true");
  const auto failure = co_await run_for_error(probe);
  if (!failure) co_return prefix;
  if (geteuid() == 0) co_return store::Argv();  // As in a container, where root still can chroot.
  if (const auto remedy = jail::apparmor_remedy())
    fail(Fault::MissingDependency, "building an image needs user namespaces (", *failure, "); ",
         *remedy);
  fail(Fault::MissingDependency, "building an image needs user namespaces and subordinate ids (",
       *failure, "); run `sudo usermod --add-subuids ",
       "200000-265535 --add-subgids 200000-265535 $USER`, or see docs/images.md");
}

store::Argv operator+(store::Argv head, const store::Argv& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

store::Argv arguments_of(const Recipe& recipe) {
  store::Argv arguments = {recipe.release, "javascript=" + recipe.javascript};
  for (const auto& package : recipe.packages) arguments.push_back("package=" + package);
  for (const auto& requirement : recipe.pip) arguments.push_back("pip=" + requirement);
  for (const auto& requirement : recipe.wheels) arguments.push_back("wheel=" + requirement);
  for (const auto& spec : recipe.npm) arguments.push_back("npm=" + spec);
  for (const auto& command : recipe.setup) arguments.push_back("setup=" + command);
  return arguments;
}

// apt's first error is the cause. Other tools print the cause last.
std::string_view cause_in(std::string_view log) {
  const auto lines = split(trim(log), '\n');
  const auto first_error = std::ranges::find_if(lines, [](auto line) {
    return line.starts_with("E: ") || line.starts_with("ERROR: ") ||
           (line.starts_with("npm ERR! ") && !line.starts_with("npm ERR! code"));
  });
  return first_error != lines.end() ? *first_error : lines.back();
}

}  // namespace

std::string own_architecture() {
  static const std::string name = [] {
    utsname host{};
    uname(&host);
    return std::string(host.machine);
  }();
  return name;
}

std::vector<std::string> Builder::missing_packages() {
  std::vector<std::pair<std::string, std::string>> tools = {{"mmdebstrap", "mmdebstrap"},
                                                            {"mkfs.erofs", "erofs-utils"},
                                                            {"depmod", "kmod"},
                                                            {"cpio", "cpio"},
                                                            {"zstd", "zstd"},
                                                            {"xz", "xz-utils"}};
  if (geteuid() != 0) tools.emplace_back("newuidmap", "uidmap");
  store::Argv missing;
  for (const auto& [program, package] : tools) {
    if (!find_program(program)) missing.push_back(package);
  }
  return missing;
}

Task<> Builder::check_host() { co_await namespace_prefix(); }

store::Key Builder::key_of(const Recipe& recipe, const std::string& architecture) const {
  return {"image",
          cat(architecture, assets_.at("build.sh"),
              recipe.has_toolbox ? assets_.at("toolbox.sh") : "", encode(arguments_of(recipe))),
          cat(recipe.name, ", Debian ", recipe.release,
              architecture == own_architecture() ? "" : ", " + architecture)};
}

Task<store::Files> Builder::build(const Recipe& recipe) {
  const store::Argv prefix = co_await namespace_prefix();
  progress_(cat("building the image ", quote(recipe.name), "; this takes a few minutes, once"));
  const store::Workspace work = store_.workspace();
  if (recipe.has_toolbox) write_file(work.path() / "toolbox.sh", assets_.at("toolbox.sh"));
  const Fd script = sealed_file("build.sh", assets_.at("build.sh"));

  store::HostCommand command;
  command.plan.argv = prefix +
                      store::Argv{"/bin/bash", path_of(command.grant(script.get())), work.path()} +
                      arguments_of(recipe);
  store::Files files;
  fs::create_directory(work.path() / "out");
  for (const auto& name : recipe.files()) {
    const int number = command.grant((files[name] = store_.unnamed_file()).get());
    fs::create_symlink(path_of(number), work.path() / "out" / name);
  }
  // The guard cleans up, even after SIGKILL. Only the namespace's root may remove these files.
  command.plan.epilogue = prefix + store::Argv{"/bin/rm", "-rf", "--one-file-system", work.path()};
  for (const auto& leftover : store_.sweep()) command.plan.epilogue.push_back(leftover);
  const auto log = co_await run_for_error(std::move(command), helper_, progress_);
  if (log) explain_failure(*log);
  co_return files;
}

void Builder::explain_failure(const std::string& log) const {
  for (const char* symptom : {"No space left on device", "enough free space", "quota exceeded"}) {
    if (log.find(symptom) == std::string::npos) continue;
    fail(Fault::BuildFailed, "the disk of ", quote(store_.root().native()), " filled up while the ",
         "image was built; free some 5 GB there, or set CLOCHE_CACHE_DIR to another disk");
  }
  const fs::path path = store_.root() / "build.log";
  write_file(path, log);
  fail(Fault::BuildFailed, "the image did not build: ", printable(cause_in(log)),
       "; check the recipe and the network, and see ", quote(path.native()));
}

}  // namespace cloche::image
