#include "image/builder.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <ranges>

#include "base/codec.h"
#include "base/process.h"
#include "image/chore.h"
#include "jail/apparmor.h"

namespace cloche::image {
namespace {

void require_tools() {
  if (const Argv absent = Builder::missing_packages(); !absent.empty()) {
    fail(Fault::MissingDependency, "building an image needs more tools; run `sudo apt-get install ",
         join(absent, " "), '`');
  }
}

// What to put before a command to make it the root of new namespaces, whose end takes all of its
// processes and mounts along.
Task<Argv> namespace_prefix() {
  require_tools();
  Argv prefix = {require_program("unshare", "util-linux"), "--mount", "--pid", "--kill-child",
                 "--mount-proc"};
  if (geteuid() != 0) prefix.insert(prefix.end(), {"--map-root-user", "--map-auto"});

  Filter trial{prefix.front(), Argv(prefix.begin() + 1, prefix.end())};
  trial.arguments.emplace_back("/bin/true");
  const auto failure = co_await failure_of(trial);
  if (!failure) co_return prefix;
  if (geteuid() == 0) co_return Argv();  // As in a container, where root still can chroot.
  if (const auto remedy = jail::apparmor_remedy())
    fail(Fault::MissingDependency, "building an image needs user namespaces (", *failure, "); ",
         *remedy);
  fail(Fault::MissingDependency, "building an image needs user namespaces and subordinate ids (",
       *failure, "); run `sudo usermod --add-subuids ",
       "200000-265535 --add-subgids 200000-265535 $USER`, or see docs/images.md");
}

Argv operator+(Argv head, const Argv& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Argv arguments_of(const Recipe& recipe) {
  Argv arguments = {recipe.release, "javascript=" + recipe.javascript};
  for (const auto& package : recipe.packages) arguments.push_back("package=" + package);
  for (const auto& requirement : recipe.pip) arguments.push_back("pip=" + requirement);
  for (const auto& spec : recipe.npm) arguments.push_back("npm=" + spec);
  for (const auto& command : recipe.setup) arguments.push_back("setup=" + command);
  return arguments;
}

// apt's first complaint is the cause. Other tools give theirs last.
std::string_view cause_in(std::string_view log) {
  const auto lines = split(trim(log), '\n');
  const auto complaint = std::ranges::find_if(lines, [](auto line) {
    return line.starts_with("E: ") || line.starts_with("ERROR: ") ||
           (line.starts_with("npm ERR! ") && !line.starts_with("npm ERR! code"));
  });
  return complaint != lines.end() ? *complaint : lines.back();
}

}  // namespace

std::string own_architecture() {
  utsname host{};
  uname(&host);
  return host.machine;
}

std::vector<std::string> Builder::missing_packages() {
  std::vector<std::pair<std::string, std::string>> tools = {{"mmdebstrap", "mmdebstrap"},
                                                            {"mkfs.erofs", "erofs-utils"},
                                                            {"depmod", "kmod"},
                                                            {"cpio", "cpio"},
                                                            {"zstd", "zstd"},
                                                            {"xz", "xz-utils"}};
  if (geteuid() != 0) tools.emplace_back("newuidmap", "uidmap");
  Argv absent;
  for (const auto& [program, package] : tools) {
    if (!find_program(program)) absent.push_back(package);
  }
  return absent;
}

Task<> Builder::check_host() { co_await namespace_prefix(); }

Key Builder::key_of(const Recipe& recipe, const std::string& architecture) const {
  return {"image",
          cat(architecture, assets_.at("build.sh"),
              recipe.has_toolbox ? assets_.at("toolbox.sh") : "", encode(arguments_of(recipe))),
          cat(recipe.name, ", Debian ", recipe.release,
              architecture == own_architecture() ? "" : ", " + architecture)};
}

Task<Files> Builder::build(const Recipe& recipe) {
  const Argv prefix = co_await namespace_prefix();
  progress_(cat("building the image ", quote(recipe.name), "; this takes a few minutes, once"));
  const Workspace work = store_.workspace();
  if (recipe.has_toolbox) write_file(work.path() / "toolbox.sh", assets_.at("toolbox.sh"));
  const Fd script = sealed_file("build.sh", assets_.at("build.sh"));

  Chore chore;
  chore.plan.argv = prefix + Argv{"/bin/bash", path_of(chore.grant(script.get())), work.path()} +
                    arguments_of(recipe);
  Files files;
  fs::create_directory(work.path() / "out");
  for (const auto& name : recipe.files()) {
    const int number = chore.grant((files[name] = store_.unnamed_file()).get());
    fs::create_symlink(path_of(number), work.path() / "out" / name);
  }
  // The guard clears up, so that even SIGKILL leaves nothing. Only the namespace's root can.
  chore.plan.epilogue = prefix + Argv{"/bin/rm", "-rf", "--one-file-system", work.path()};
  for (const auto& stuck : store_.sweep()) chore.plan.epilogue.push_back(stuck);
  const auto log = co_await failure_of(std::move(chore), helper_, progress_);
  if (log) explain_failure(*log);
  co_return files;
}

void Builder::explain_failure(const std::string& log) const {
  for (const char* symptom : {"No space left on device", "enough free space", "quota exceeded"}) {
    if (log.find(symptom) == std::string::npos) continue;
    fail(Fault::BuildFailed, "the disk of ", quote(store_.root().native()), " filled up while the ",
         "image was built; free some 4 GB there, or set CLOCHE_CACHE_DIR to another disk");
  }
  const fs::path path = store_.root() / "build.log";
  write_file(path, log);
  fail(Fault::BuildFailed, "the image did not build: ", printable(cause_in(log)),
       "; check the recipe and the network, and see ", quote(path.native()));
}

}  // namespace cloche::image
