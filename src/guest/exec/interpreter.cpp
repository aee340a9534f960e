#include "guest/exec/interpreter.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "base/error.h"
#include "base/process.h"
#include "guest/exec/login.h"
#include "guest/exec/preload.h"
#include "guest/exec/shebang.h"

namespace cloche::guest {
namespace {

constexpr const char* kJobFile = "/run/cloche/job";
constexpr const char* kNotesFile = "/run/cloche/notes";
constexpr const char* kFinishedFile = "/run/cloche/finished";
constexpr const char* kBytecodeFolder = "/run/cloche/python/__pycache__";

void chown_to_agent(const fs::path& folder) {
  check(chown(folder.c_str(), geteuid(), getegid()), "take back ", folder);
  for (const fs::path& file : fs::directory_iterator(folder))
    check(lchown(file.c_str(), geteuid(), getegid()), "take back ", file);
}

// A path without its suffix. An uploaded main.py must stay, so the code then gets another name.
std::string unused_file_stem(const LanguageProfile& profile) {
  const auto is_taken = [](const std::string& path) {
    return fs::exists(fs::symlink_status(path));
  };
  for (std::string name = "main";; name = cat('_', name)) {
    std::string stem = fs::path(login().source_folder()) / name;
    if (!is_taken(stem + profile.source_suffix) && !is_taken(stem + profile.entry_suffix))
      return stem;
  }
}

void add_hook(const LanguageProfile& profile, std::vector<std::string>& env) {
  if (profile.hook_variable.empty()) return;
  const std::string prefix = profile.hook_variable + '=';
  std::string hook = prefix + profile.hook_path;
  for (const auto& entry : env) {
    if (entry.starts_with(prefix) && entry != prefix) hook += ':' + entry.substr(prefix.size());
  }
  env.push_back(hook);
}

std::vector<std::string> own_interpreter(const wire::Run& run) {
  return run.language == wire::Language::Shell ? shebang_of(run.code) : std::vector<std::string>();
}

// `run` is null if the code is not known yet.
Interpreter start(wire::Language language, const wire::Run* run,
                  const ResourceController& controller) {
  LanguageProfile profile = profile_of(language);
  const std::string stem = unused_file_stem(profile);
  const std::string source_path = stem + profile.source_suffix;
  const std::string entry_path = stem + profile.entry_suffix;
  Fd source = write_as_user(source_path, run != nullptr ? run->code : "\n");
  Fd notes = new_notes();
  unlink(kFinishedFile);
  Fd finished = run == nullptr ? write_as_user(kFinishedFile, "") : Fd();
  ChangeScanner scanner({source_path, entry_path});

  auto argv = run != nullptr ? own_interpreter(*run) : std::vector<std::string>();
  if (argv.empty()) argv = profile.command;
  argv.insert(argv.end(), profile.hook_options.begin(), profile.hook_options.end());
  argv.push_back(from_cwd(entry_path));
  std::vector<std::string> env;
  if (run != nullptr && is_compiled(language)) {
    if (run->mode.stage == wire::Stage::Execute) argv.clear();
    const auto command = compiled_command(language, controller.limits().memory_mb);
    if (run->mode.stage != wire::Stage::Compile)
      argv.insert(argv.end(), command.begin(), command.end());
  }
  if (run != nullptr) {
    argv.insert(argv.end(), run->args.begin(), run->args.end());
    env = run->env;
  }
  SocketPair down = make_socket_pair();
  Pipe up = make_pipe();
  std::vector<int> control;
  // A new bash needs nothing from its runner, and POSIX mode would not load it.
  if (profile.has_runner && (run == nullptr || language != wire::Language::Shell)) {
    add_hook(profile, env);
    control = {down.theirs.get(), up.write.get()};
  }
  auto process =
      spawn([&] { return execute(argv, env); }, {[&] { controller.all().enter(0); }}, control);
  return {language,           std::move(profile), std::move(process), std::move(down.ours),
          std::move(up.read), source_path,        std::move(source),  std::move(scanner),
          std::move(notes),   std::move(finished)};
}

void warm_up(const LanguageProfile& profile) {
  if (profile.warm_up.empty()) return;
  const auto process = spawn([&] { return execute({"sh", "-c", profile.warm_up}, {}); });
  waitpid(process.pid, nullptr, 0);
}

// False if an upload has replaced the source file.
bool has_source(const Interpreter& interpreter) {
  return status_of(interpreter.source.get()).st_nlink > 0;
}

void remove_source(const Interpreter& interpreter) {
  if (has_source(interpreter)) fs::remove(interpreter.source_path);
}

bool is_reusable(const Interpreter& prepared, const wire::Run& message) {
  const LanguageProfile& profile = prepared.profile;
  if (prepared.language != message.language || has_startup_variable(profile, message.env))
    return false;
  if (!own_interpreter(message).empty()) return false;
  if (!prepared.imported_names.empty() && !std::ranges::all_of(message.env, wire::is_set_by_runner))
    return false;
  if (!prepared.home_has_changed) return true;
  if (login().has_root) return false;  // An upload may have replaced any file that it has read.
  const bool is_entry_taken =
      profile.entry_suffix != profile.source_suffix &&
      fs::exists(fs::path(prepared.source_path).replace_extension(profile.entry_suffix));
  return has_source(prepared) && !is_entry_taken && !has_startup_file(profile) &&
         !is_shadowed(prepared);
}

void release(const Interpreter& interpreter, const wire::Run& message,
             const ResourceController& controller) {
  const bool forks = message.mode.is_case && message.language == wire::Language::Python;
  const bool has_job = forks || !message.args.empty() || !message.env.empty() ||
                       message.language == wire::Language::TypeScript;
  if (has_job) {
    std::string job = cat(from_cwd(interpreter.source_path), '\0', message.args.size(), '\0');
    for (const auto& arg : message.args) job += arg + '\0';
    for (const auto& entry : message.env) job += entry + '\0';
    write_as_user(kJobFile, job);
  }
  // Code that uses these could fool or observe the runner undetected, so it gets no early exit.
  for (const char* word : {"__cached__", "addaudithook", "ctypes", "last_value"}) {
    if (message.code.find(word) != std::string::npos) unlink(kFinishedFile);
  }
  controller.restrict(interpreter.process.pid);
  const char* command = has_job ? "+" : "-";
  // If this fails, the runner has died, and its exit status gives the reason.
  [[maybe_unused]] const ssize_t sent =
      write(interpreter.to_runner.get(), forks ? "f" : command, 1);
}

}  // namespace

Fd new_notes() { return write_as_user(kNotesFile, ""); }

void cache_mapped_files(pid_t pid) {
  const std::string maps = read_file(cat("/proc/", pid, "/maps"));
  std::set<std::string_view> paths;
  for (const auto line : split(maps, '\n')) {
    if (const size_t at = line.find("/usr/"); at != std::string_view::npos)
      paths.insert(line.substr(at));
  }
  for (const auto path : paths) {
    const Fd file = open_file(path, O_RDONLY);
    const size_t size = status_of(file.get()).st_size;
    void* pages = mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, file.get(), 0);
    if (pages != MAP_FAILED) munmap(pages, size);
  }
}

std::optional<Interpreter> prepare_interpreter(const wire::Prepare& message,
                                               const ResourceController& controller) {
  // The first Python to start caches the runner's bytecode for later ones.
  const bool is_first = fs::create_directory(kBytecodeFolder);
  if (is_first) give_to_user(open_file(kBytecodeFolder, O_RDONLY));
  if (message.warm) {
    warm_up(profile_of(message.language));
    sync();  // Otherwise every clone would write the same pages out.
  }
  if (!profile_of(message.language).has_runner) {
    chown_to_agent(kBytecodeFolder);
    return std::nullopt;
  }
  Interpreter interpreter = start(message.language, nullptr, controller);
  const bool is_waiting = !read_some(interpreter.from_runner.get(), 1).value_or("").empty();
  if (is_first) chown_to_agent(kBytecodeFolder);
  if (!is_waiting) {
    remove_source(interpreter);
    return std::nullopt;
  }
  if (message.warm) cache_mapped_files(interpreter.process.pid);
  interpreter.idle_cpu_us = controller.all().cpu_us();
  return interpreter;
}

void discard(std::optional<Interpreter>& prepared) {
  if (!prepared) return;
  kill(prepared->process.pid, SIGKILL);
  waitpid(prepared->process.pid, nullptr, 0);
  remove_source(*prepared);
  prepared.reset();
}

void discard_unless_reusable(std::optional<Interpreter>& prepared, const wire::Run& message) {
  if (prepared && !is_reusable(*prepared, message)) discard(prepared);
}

Interpreter release_interpreter(std::optional<Interpreter> prepared, const wire::Run& message,
                                const ResourceController& controller) {
  discard_unless_reusable(prepared, message);
  // The source must fit, whatever the uploads have left. A small one fits the file's block.
  if (!prepared || message.code.size() > 4 * kKiB) controller.make_room(message.code.size());
  if (prepared) {
    check(lseek(prepared->source.get(), 0, SEEK_SET), "write the code");
    write_all(prepared->source.get(), message.code, "the code");
    prepared->scanner.refresh(prepared->home_has_changed);
  }
  Interpreter interpreter =
      prepared ? std::move(*prepared) : start(message.language, &message, controller);
  interpreter.source.close();
  interpreter.is_running = prepared && message.language == wire::Language::Python;
  release(interpreter, message, controller);
  return interpreter;
}

}  // namespace cloche::guest
