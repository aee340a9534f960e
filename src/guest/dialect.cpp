#include "guest/dialect.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <array>

#include "base/fd.h"
#include "base/text.h"

namespace cloche::guest {
namespace {

// Read by the loader or the C library, whatever the language.
constexpr auto kCommonStartupVariables =
    std::to_array<std::string_view>({"LD_*", "GLIBC_*", "MALLOC_*", "LC_*", "LANG*", "LOCPATH",
                                     "GCONV_PATH", "TZ*", "HOME", "PATH"});

Dialect python() {
  return {.source_suffix = ".py",
          .entry_suffix = ".py",
          .command = {"python3"},
          .hook_variable = "PYTHONPATH",
          .hook_path = "/run/cloche/python",
          .resident =
              "__import__('sys').path.insert(0, '/run/cloche/python')\n"
              "__import__('cloche_session').serve()\n",
          .startup_variables = {"PYTHON*", "_PYTHON*", "DEB_PYTHON*", "SETUPTOOLS_*"},
          .startup_files = {".local/lib"},
          .warm_up =
              "python3 -c 'import collections, ctypes, functools, itertools, json, math, random, "
              "re, string, traceback, typing'; python3 -m compileall -q /run/cloche/python"};
}

Dialect node(std::string source_suffix, std::string warm_up) {
  // V8 would pick a heap limit below the request's, and abort when it got there.
  struct sysinfo machine{};
  sysinfo(&machine);
  // In a container that is the host's memory, with which V8 would collect garbage too late.
  const char* own_mb = std::getenv("cloche_memory_mb");
  const std::string memory_mb = own_mb != nullptr ? own_mb : cat(machine.totalram / kMiB);
  std::vector<std::string> command = {"node", "--max-old-space-size=" + memory_mb};
  if (source_suffix == ".ts") command.emplace_back("--enable-source-maps");
  std::string resident = cat("require('/run/cloche/node/session.js').serve('",
                             source_suffix == ".ts" ? "typescript" : "javascript", "');\n");
  return {.source_suffix = std::move(source_suffix),
          .entry_suffix = ".js",
          .command = std::move(command),
          .hook_options = {"--require", "/run/cloche/node/runner.js"},
          .resident = std::move(resident),
          .startup_variables = {"NODE_*", "UV_*", "OPENSSL_*", "SSL_*", "ICU_*"},
          .startup_files = {"package.json"},
          .warm_up = std::move(warm_up)};
}

Dialect bun(const std::string& suffix) {
  return {.source_suffix = suffix,
          .entry_suffix = suffix,
          .command = {"bun", "--no-install"},
          .hook_options = {"--preload", "/run/cloche/node/bun.js"},
          .resident =
              "console.error('cloche: sessions need Node.js, and this image has Bun; '"
              " + 'run bun as a command'); process.exit(127);\n",
          .warm_up = "bun --preload /run/cloche/node/bun.js --print 1",
          .has_runner = false};
}

Dialect shell() {
  return {.source_suffix = ".sh",
          .entry_suffix = ".sh",
          .command = {"bash"},
          .hook_variable = "BASH_ENV",
          .hook_path = "/run/cloche/shell/runner.sh",
          .resident = "source /run/cloche/shell/session.sh\n",
          .startup_variables = {"BASH*",     "COMP*",  "DIRSTACK",   "EPOCH*",     "EUID",
                                "FUNC*",     "GROUPS", "GLOBIGNORE", "HIST*",      "IFS",
                                "LINENO",    "OLDPWD", "OPT*",       "PIPESTATUS", "POSIX*",
                                "PPID",      "PS*",    "PWD",        "RANDOM",     "SECONDS",
                                "SHELLOPTS", "SHLVL",  "SRANDOM",    "UID",        "_*"},
          .warm_up = "ls / | cat | grep . | sed 1q"};
}

bool matches(std::string_view name, std::string_view pattern) {
  return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                : name == pattern;
}

}  // namespace

Dialect dialect_of(wire::Language language) {
  static const bool has_bun = trim(read_file_if_any("/etc/cloche/javascript")) == "bun";
  switch (language) {
    case wire::Language::JavaScript: return has_bun ? bun(".js") : node(".js", "");
    case wire::Language::TypeScript:
      return has_bun ? bun(".ts") : node(".ts", "echo 1 | esbuild --loader=ts");
    case wire::Language::Shell: return shell();
    default: return python();
  }
}

const std::vector<std::string>& base_environment() {
  static const auto entries = [] {
    // An imported image has variables of its own.
    const std::string given = read_file_if_any("/etc/cloche/environment");
    std::vector<std::string> all = {"SHELL=/bin/bash", "LANG=C.UTF-8"};
    std::string_view path = "/usr/local/bin:/usr/bin:/bin";
    for (const auto entry : split(given, '\0')) {
      if (entry.starts_with("PATH=")) path = entry.substr(entry.find('=') + 1);
      if (entry.find('=') != std::string_view::npos) all.emplace_back(entry);
    }
    all.insert(all.end(), {cat("HOME=", wire::kHome), "USER=user", "LOGNAME=user",
                           cat("PATH=", wire::kHome, "/.local/bin:/opt/packages/pypi/bin:",
                               "/opt/packages/npm/bin:", path)});
    return all;
  }();
  return entries;
}

bool has_startup_variable(const Dialect& dialect, const std::vector<std::string>& env) {
  const auto is_read_at_startup = [&](std::string_view entry) {
    const auto covers = [name = entry.substr(0, entry.find('='))](std::string_view pattern) {
      return matches(name, pattern);
    };
    return std::ranges::any_of(kCommonStartupVariables, covers) ||
           std::ranges::any_of(dialect.startup_variables, covers);
  };
  return std::ranges::any_of(env, is_read_at_startup);
}

bool has_startup_file(const Dialect& dialect) {
  const auto is_present = [](std::string_view name) {
    std::error_code unreadable;
    return fs::exists(fs::path(wire::kHome) / name, unreadable);
  };
  return std::ranges::any_of(dialect.startup_files, is_present);
}

}  // namespace cloche::guest
