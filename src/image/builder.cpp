#include "image/builder.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <ranges>

#include "base/codec.h"
#include "jail/guarded.h"

namespace cloche::image {
namespace {

using Argv = std::vector<std::string>;

constexpr size_t kLongestLog = kMiB;
constexpr auto kHeartbeat = 20s;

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

  Pipe output = make_pipe();
  Command trial{.argv = prefix, .env = own_environment(), .fds = {-1, -1, output.write.get()}};
  trial.argv.emplace_back("/bin/true");
  Child child(trial);
  output.write.close();
  co_await until_ready(child.pidfd(), POLLIN);
  if (child.wait() == 0) co_return prefix;
  if (geteuid() == 0) co_return Argv();  // As in a container, where root still can chroot.
  fail(Fault::MissingDependency, "building an image needs user namespaces and subordinate ids (",
       printable(trim(read_all(output.read.get(), kChunk))), "); run `sudo usermod --add-subuids ",
       "200000-265535 --add-subgids 200000-265535 $USER`, or see docs/images.md");
}

Argv operator+(Argv head, const Argv& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Argv arguments_of(const Recipe& recipe) {
  Argv arguments = {recipe.release};
  for (const auto& package : recipe.packages) arguments.push_back("package=" + package);
  for (const auto& requirement : recipe.pip) arguments.push_back("pip=" + requirement);
  for (const auto& command : recipe.setup) arguments.push_back("setup=" + command);
  return arguments;
}

// apt's first complaint is the cause. Other tools give theirs last.
std::string_view cause_in(std::string_view log) {
  const auto lines = split(trim(log), '\n');
  const auto complaint = std::ranges::find_if(
      lines, [](auto line) { return line.starts_with("E: ") || line.starts_with("ERROR: "); });
  return complaint != lines.end() ? *complaint : lines.back();
}

}  // namespace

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

Key Builder::key_of(const Recipe& recipe) const {
  utsname host{};
  uname(&host);
  return {"image", cat(host.machine, assets_.at("build.sh"), encode(arguments_of(recipe))),
          cat(recipe.name, ", Debian ", recipe.release)};
}

Task<Files> Builder::build(const Recipe& recipe) {
  const Argv prefix = co_await namespace_prefix();
  progress_(cat("building the image ", quote(recipe.name), "; this takes a few minutes, once"));
  const Workspace work = store_.workspace();
  const Fd script = sealed_file("build.sh", assets_.at("build.sh"));
  Pipe output = make_pipe();

  jail::Plan plan;
  jail::Descriptors fds{.output = output.write.get(), .granted = {script.get()}};
  plan.guard.argv = prefix + Argv{"/bin/bash", path_of(jail::kFirstGranted), work.path()};
  Files files;
  for (const char* name : {"root", "kernel", "modules"}) {
    plan.guard.argv.push_back(path_of(jail::kFirstGranted + static_cast<int>(fds.granted.size())));
    fds.granted.push_back((files[name] = store_.unnamed_file()).get());
  }
  plan.guard.argv = plan.guard.argv + arguments_of(recipe);
  // The guard clears up, so that even SIGKILL leaves nothing. Only the namespace's root can.
  plan.guard.epilogue = prefix + Argv{"/bin/rm", "-rf", "--one-file-system", work.path()};
  for (const auto& stuck : store_.sweep()) plan.guard.epilogue.push_back(stuck);

  jail::Guarded process(helper_, plan, fds, own_environment());
  output.write.close();
  const std::string log = co_await follow(output.read.get());
  if (process.stop() != 0) explain_failure(log);
  co_return files;
}

// Reports progress until the output ends, and returns the end of the log.
Task<std::string> Builder::follow(int output) {
  const auto start = Clock::now();
  auto next_heartbeat = start + kHeartbeat;
  std::string log;
  size_t line_start = 0;
  while (true) {
    if (Clock::now() >= next_heartbeat) {
      progress_(cat("  still at it after ", (Clock::now() - start) / 1s, " s"));
      next_heartbeat = Clock::now() + kHeartbeat;
    }
    const bool readable =
        co_await within(next_heartbeat - Clock::now(), until_ready(output, POLLIN));
    if (!readable) continue;
    const std::string bytes = read_some(output).value_or("");
    if (bytes.empty()) co_return log;
    log += bytes;
    for (size_t end = 0; (end = log.find('\n', line_start)) != std::string::npos;) {
      const auto line = std::string_view(log).substr(line_start, end - line_start);
      if (line.starts_with("::")) progress_(printable(line.substr(2)));
      line_start = end + 1;
    }
    if (log.size() > 2 * kLongestLog) {
      log.erase(0, kLongestLog);
      line_start -= std::min(line_start, kLongestLog);
    }
  }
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
