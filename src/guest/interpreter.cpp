#include "guest/interpreter.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "base/process.h"
#include "guest/boot.h"
#include "guest/dialect.h"

namespace cloche::guest {
namespace {

constexpr const char* kJobFile = "/run/cloche/job";
constexpr const char* kExceptionFile = "/run/cloche/exception";
constexpr std::string_view kUsualStem = "main";

void write_as_user(const fs::path& path, std::string_view bytes) {
  const Fd file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  check(fchown(file.get(), kUser, kUser), "hand over ", path);
  write_all(file.get(), bytes, path.native());
}

// Returns only if the program cannot be run, with the shell's exit code for that.
int execute(const std::vector<std::string>& argv, const std::vector<std::string>& env) {
  const auto base = base_environment();
  for (char* entry : c_strings(base)) {
    if (entry != nullptr) putenv(entry);
  }
  const auto program = find_program(argv[0]);  // Before the request can change PATH.
  for (char* entry : c_strings(env)) {
    if (entry != nullptr) putenv(entry);
  }
  if (program) execv(program->c_str(), c_strings(argv).data());
  const std::string reason = program ? describe_errno(errno) : "the image does not have it";
  write_all(STDERR_FILENO, cat("cloche: cannot run ", argv[0], ": ", reason, '\n'), "an error");
  return 127;
}

Interpreter start(wire::Language language, const Dialect& dialect, std::string_view stem,
                  const wire::Run* order, const Cage& cage) {
  auto argv = dialect.command;
  argv.push_back(cat(stem, dialect.entry_suffix));
  std::vector<std::string> env;
  if (order != nullptr) {
    argv.insert(argv.end(), order->args.begin(), order->args.end());
    env = order->env;
  }
  // A new bash needs nothing from its runner, and POSIX mode would not load it.
  const bool hooked = order == nullptr || language != wire::Language::Shell;
  if (hooked && !dialect.hook_variable.empty()) {
    const std::string prefix = dialect.hook_variable + '=';
    std::string hook = prefix + dialect.hook_path;
    for (const auto& entry : env) {
      if (entry.starts_with(prefix) && entry != prefix) hook += ':' + entry.substr(prefix.size());
    }
    env.push_back(hook);
  }
  auto [ours, theirs] = make_socket_pair();
  auto process = spawn([&] { return execute(argv, env); }, &cage, hooked ? theirs.get() : -1);
  return {.language = language, .process = std::move(process), .control = std::move(ours)};
}

void warm_up(const Dialect& dialect) {
  if (dialect.warm_up.empty()) return;
  const auto process = spawn([&] { return execute({"sh", "-c", dialect.warm_up}, {}); });
  waitpid(process.pid, nullptr, 0);
}

// An uploaded main.py is the user's, so the code then goes by another name.
std::string free_stem(const Dialect& dialect) {
  const auto is_taken = [](const std::string& name) {
    return fs::exists(fs::symlink_status(fs::path(wire::kHome) / name));
  };
  std::string stem(kUsualStem);
  while (is_taken(stem + dialect.source_suffix) || is_taken(stem + dialect.entry_suffix)) {
    stem = cat('_', stem);
  }
  return stem;
}

void write_job(const std::string& source, const wire::Run& order) {
  std::string job = cat(source, '\0', order.args.size(), '\0');
  for (const auto& arg : order.args) job += arg + '\0';
  for (const auto& entry : order.env) job += entry + '\0';
  write_as_user(kJobFile, job);
}

}  // namespace

std::optional<Interpreter> prepare_interpreter(const wire::Prepare& order, const Cage& cage) {
  const Dialect dialect = dialect_of(order.language);
  write_as_user(kExceptionFile, "");
  if (order.warm) warm_up(dialect);
  Interpreter interpreter = start(order.language, dialect, kUsualStem, nullptr, cage);
  if (read_all(interpreter.control.get(), 1).empty()) return std::nullopt;
  return interpreter;
}

Interpreter release_interpreter(std::optional<Interpreter> prepared, const wire::Run& order,
                                const Cage& cage) {
  const Dialect dialect = dialect_of(order.language);
  const std::string stem = free_stem(dialect);
  const std::string source = stem + dialect.source_suffix;
  write_as_user(fs::path(wire::kHome) / source, order.code);
  write_job(source, order);

  if (prepared && (prepared->language != order.language || stem != kUsualStem ||
                   needs_new_interpreter(dialect, order.env))) {
    kill(prepared->process.pid, SIGKILL);
    waitpid(prepared->process.pid, nullptr, 0);
    prepared.reset();
  }
  Interpreter interpreter =
      prepared ? std::move(*prepared) : start(order.language, dialect, stem, &order, cage);
  interpreter.own_files = {source, stem + dialect.entry_suffix};
  cage.restrict(interpreter.process.pid);
  // If this fails, the runner has gone, and its death tells why.
  [[maybe_unused]] const ssize_t sent = write(interpreter.control.get(), "!", 1);
  return interpreter;
}

wire::Exception reported_exception() {
  const std::string report = read_file(kExceptionFile, 256 * kKiB);
  const auto parts = split(report, '\0');
  if (parts.size() != 3) return {};
  return {std::string(parts[0]), std::string(parts[1]), std::string(parts[2])};
}

}  // namespace cloche::guest
