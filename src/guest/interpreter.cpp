#include "guest/interpreter.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "base/error.h"
#include "base/process.h"
#include "guest/preload.h"

namespace cloche::guest {
namespace {

constexpr const char* kJobFile = "/run/cloche/job";
constexpr const char* kNotesFile = "/run/cloche/notes";
constexpr const char* kFinishedFile = "/run/cloche/finished";
constexpr const char* kBytecodeFolder = "/run/cloche/python/__pycache__";

void take_back(const fs::path& folder) {
  check(chown(folder.c_str(), geteuid(), getegid()), "take back ", folder);
  for (const fs::path& file : fs::directory_iterator(folder))
    check(lchown(file.c_str(), geteuid(), getegid()), "take back ", file);
}

// An uploaded main.py is the user's, so the code then goes by another name.
std::string free_stem(const Dialect& dialect) {
  const auto is_taken = [](const std::string& name) {
    return fs::exists(fs::symlink_status(path_in_home(name)));
  };
  std::string stem = "main";
  while (is_taken(stem + dialect.source_suffix) || is_taken(stem + dialect.entry_suffix)) {
    stem = cat('_', stem);
  }
  return stem;
}

void add_hook(const Dialect& dialect, std::vector<std::string>& env) {
  if (dialect.hook_variable.empty()) return;
  const std::string prefix = dialect.hook_variable + '=';
  std::string hook = prefix + dialect.hook_path;
  for (const auto& entry : env) {
    if (entry.starts_with(prefix) && entry != prefix) hook += ':' + entry.substr(prefix.size());
  }
  env.push_back(hook);
}

// `order` is null if the code is not known yet.
Interpreter start(wire::Language language, const wire::Run* order, const Cage& cage) {
  Dialect dialect = dialect_of(language);
  const std::string stem = free_stem(dialect);
  const std::string source_name = stem + dialect.source_suffix;
  const std::string entry_name = stem + dialect.entry_suffix;
  Fd source = write_as_user(path_in_home(source_name), order != nullptr ? order->code : "\n");
  Fd notes = write_as_user(kNotesFile, "");
  unlink(kFinishedFile);
  Fd finished = order == nullptr ? write_as_user(kFinishedFile, "") : Fd();
  Survey survey({source_name, entry_name});

  auto argv = dialect.command;
  argv.insert(argv.end(), dialect.hook_options.begin(), dialect.hook_options.end());
  argv.push_back(entry_name);
  std::vector<std::string> env;
  if (order != nullptr) {
    argv.insert(argv.end(), order->args.begin(), order->args.end());
    env = order->env;
  }
  Pipe down = make_pipe();
  Pipe up = make_pipe();
  std::vector<int> control;
  // A new bash needs nothing from its runner, and POSIX mode would not load it.
  if (dialect.has_runner && (order == nullptr || language != wire::Language::Shell)) {
    add_hook(dialect, env);
    control = {down.read.get(), up.write.get()};
  }
  auto process = spawn([&] { return execute(argv, env); }, [&] { cage.all().enter(0); }, control);
  return {language,           std::move(dialect), std::move(process), std::move(down.write),
          std::move(up.read), source_name,        std::move(source),  std::move(survey),
          std::move(notes),   std::move(finished)};
}

void warm_up(const Dialect& dialect) {
  if (dialect.warm_up.empty()) return;
  const auto process = spawn([&] { return execute({"sh", "-c", dialect.warm_up}, {}); });
  waitpid(process.pid, nullptr, 0);
}

// False if an upload has taken the place of the source.
bool has_source(const Interpreter& interpreter) {
  return status_of(interpreter.source.get()).st_nlink > 0;
}

void remove_source(const Interpreter& interpreter) {
  if (has_source(interpreter)) fs::remove(path_in_home(interpreter.source_name));
}

bool suits(const Interpreter& prepared, const wire::Run& order) {
  const Dialect& dialect = prepared.dialect;
  if (prepared.language != order.language || has_startup_variable(dialect, order.env)) return false;
  if (!prepared.names_sought.empty() && !order.env.empty()) return false;
  if (!prepared.home_has_changed) return true;
  const bool is_entry_taken =
      dialect.entry_suffix != dialect.source_suffix &&
      fs::exists(
          fs::path(path_in_home(prepared.source_name)).replace_extension(dialect.entry_suffix));
  return has_source(prepared) && !is_entry_taken && !has_startup_file(dialect) &&
         !is_shadowed(prepared);
}

void release(const Interpreter& interpreter, const wire::Run& order, const Cage& cage) {
  const bool has_job =
      !order.args.empty() || !order.env.empty() || order.language == wire::Language::TypeScript;
  if (has_job) {
    std::string job = cat(interpreter.source_name, '\0', order.args.size(), '\0');
    for (const auto& arg : order.args) job += arg + '\0';
    for (const auto& entry : order.env) job += entry + '\0';
    write_as_user(kJobFile, job);
  }
  // These are ways to fool the runner, or to watch it, that it cannot see for itself.
  for (const char* word : {"__cached__", "addaudithook", "ctypes", "last_value"}) {
    if (order.code.find(word) != std::string::npos) unlink(kFinishedFile);
  }
  cage.restrict(interpreter.process.pid);
  // If this fails, the runner has gone, and its death tells why.
  [[maybe_unused]] const ssize_t sent = write(interpreter.to_runner.get(), has_job ? "+" : "-", 1);
}

}  // namespace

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

std::optional<Interpreter> prepare_interpreter(const wire::Prepare& order, const Cage& cage) {
  // The first Python leaves its runner compiled, for those that follow.
  const bool is_first = fs::create_directory(kBytecodeFolder);
  if (is_first) check(chown(kBytecodeFolder, kUser, kUser), "hand over a folder");
  if (order.warm) {
    warm_up(dialect_of(order.language));
    sync();  // Otherwise every clone would write the same pages out.
  }
  if (!dialect_of(order.language).has_runner) {
    take_back(kBytecodeFolder);
    return std::nullopt;
  }
  Interpreter interpreter = start(order.language, nullptr, cage);
  const bool is_waiting = !read_some(interpreter.from_runner.get(), 1).value_or("").empty();
  if (is_first) take_back(kBytecodeFolder);
  if (!is_waiting) {
    remove_source(interpreter);
    return std::nullopt;
  }
  if (order.warm) cache_mapped_files(interpreter.process.pid);
  interpreter.idle_cpu_us = cage.all().cpu_us();
  return interpreter;
}

void discard_unless_suited(std::optional<Interpreter>& prepared, const wire::Run& order) {
  if (!prepared || suits(*prepared, order)) return;
  kill(prepared->process.pid, SIGKILL);
  waitpid(prepared->process.pid, nullptr, 0);
  remove_source(*prepared);
  prepared.reset();
}

Interpreter release_interpreter(std::optional<Interpreter> prepared, const wire::Run& order,
                                const Cage& cage) {
  discard_unless_suited(prepared, order);
  // The source must fit, whatever the uploads have left. A small one has its block already.
  if (!prepared || order.code.size() > 4 * kKiB) cage.make_room(order.code.size());
  if (prepared) {
    check(lseek(prepared->source.get(), 0, SEEK_SET), "write the code");
    write_all(prepared->source.get(), order.code, "the code");
    prepared->survey.refresh(prepared->home_has_changed);
  }
  Interpreter interpreter = prepared ? std::move(*prepared) : start(order.language, &order, cage);
  interpreter.source.close();
  release(interpreter, order, cage);
  return interpreter;
}

}  // namespace cloche::guest
