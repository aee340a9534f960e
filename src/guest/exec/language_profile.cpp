#include "guest/exec/language_profile.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>

#include "base/fd.h"
#include "base/text.h"
#include "guest/exec/environment.h"
#include "guest/exec/login.h"

namespace cloche::guest {
namespace {

// Read by the loader or the C library, whatever the language.
constexpr auto kCommonStartupVariables =
    std::to_array<std::string_view>({"LD_*", "GLIBC_*", "MALLOC_*", "LC_*", "LANG*", "LOCPATH",
                                     "GCONV_PATH", "TZ*", "HOME", "PATH"});

LanguageProfile python() {
  return {.source_suffix = ".py",
          .entry_suffix = ".py",
          .command = {"python3"},
          .hook_variable = "PYTHONPATH",
          .hook_path = "/run/cloche/python",
          .session_program =
              "__import__('sys').path.insert(0, '/run/cloche/python')\n"
              "__import__('cloche_hooks').install()\n"
              "__import__('cloche_session').serve()\n",
          .startup_variables = {"PYTHON*", "_PYTHON*", "DEB_PYTHON*", "SETUPTOOLS_*"},
          .startup_files = {".local/lib"},
          .warm_up =
              "python3 -c 'import collections, ctypes, functools, itertools, json, math, random, "
              "re, string, traceback, typing'; python3 -m compileall -q /run/cloche/python"};
}

LanguageProfile node(std::string source_suffix, std::string warm_up) {
  // V8 would pick a heap limit below the request's, and abort when it got there.
  struct sysinfo machine{};
  sysinfo(&machine);
  // In a container, sysinfo reports the host's memory, so V8 would collect garbage too late.
  const char* container_mb = std::getenv("cloche_memory_mb");
  const std::string memory_mb =
      container_mb != nullptr ? container_mb : cat(machine.totalram / kMiB);
  std::vector<std::string> command = {"node", "--max-old-space-size=" + memory_mb};
  if (source_suffix == ".ts") command.emplace_back("--enable-source-maps");
  std::string session_program = cat("require('/run/cloche/node/session.js').serve('",
                                    source_suffix == ".ts" ? "typescript" : "javascript", "');\n");
  return {.source_suffix = std::move(source_suffix),
          .entry_suffix = ".js",
          .command = std::move(command),
          .hook_options = {"--require", "/run/cloche/node/runner.js"},
          .session_program = std::move(session_program),
          .startup_variables = {"NODE_*", "UV_*", "OPENSSL_*", "SSL_*", "ICU_*"},
          .startup_files = {"package.json"},
          .warm_up = std::move(warm_up)};
}

LanguageProfile bun(const std::string& suffix) {
  return {.source_suffix = suffix,
          .entry_suffix = suffix,
          .command = {"bun", "--no-install"},
          .hook_options = {"--preload", "/run/cloche/node/bun.js"},
          .session_program =
              "console.error('cloche: sessions need Node.js, and this image has Bun; '"
              " + 'run bun as a command'); process.exit(127);\n",
          .warm_up = "bun --preload /run/cloche/node/bun.js --print 1",
          .has_runner = false};
}

LanguageProfile shell() {
  return {.source_suffix = ".sh",
          .entry_suffix = ".sh",
          .command = {"bash"},
          .hook_variable = "BASH_ENV",
          .hook_path = "/run/cloche/shell/runner.sh",
          .session_program = "source /run/cloche/shell/session.sh\n",
          .startup_variables = {"BASH*",     "COMP*",  "DIRSTACK",   "EPOCH*",     "EUID",
                                "FUNC*",     "GROUPS", "GLOBIGNORE", "HIST*",      "IFS",
                                "LINENO",    "OLDPWD", "OPT*",       "PIPESTATUS", "POSIX*",
                                "PPID",      "PS*",    "PWD",        "RANDOM",     "SECONDS",
                                "SHELLOPTS", "SHLVL",  "SRANDOM",    "UID",        "_*"},
          .warm_up = "ls / | cat | grep . | sed 1q"};
}

LanguageProfile posix_shell() {
  return {.source_suffix = ".sh",
          .entry_suffix = ".sh",
          .command = {"sh"},
          .session_program = ". /run/cloche/shell/posix_session.sh\n",
          .has_runner = false};
}

LanguageProfile compiled(const std::string& suffix) {
  return {.source_suffix = suffix,
          .entry_suffix = suffix,
          .command = {"sh", "/run/cloche/shell/compile.sh"},
          .has_runner = false};
}

bool matches(std::string_view name, std::string_view pattern) {
  return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                : name == pattern;
}

}  // namespace

LanguageProfile profile_of(wire::Language language) {
  static const bool has_bun = trim(read_file_if_any("/etc/cloche/javascript")) == "bun";
  switch (language) {
    case wire::Language::JavaScript: return has_bun ? bun(".js") : node(".js", "");
    case wire::Language::TypeScript:
      return has_bun ? bun(".ts") : node(".ts", "echo 1 | esbuild --loader=ts");
    case wire::Language::Shell: return has_bash() ? shell() : posix_shell();
    case wire::Language::C: return compiled(".c");
    case wire::Language::Cpp: return compiled(".cpp");
    case wire::Language::Java: return compiled(".java");
    case wire::Language::Go: return compiled(".go");
    case wire::Language::Rust: return compiled(".rs");
    default: return python();
  }
}

// The JVM would size its heap by the machine, and ignore the limit on the stack.
std::vector<std::string> compiled_command(wire::Language language, uint32_t memory_mb) {
  if (language != wire::Language::Java) return {wire::kCompiledProgram};
  rlimit stack{};
  getrlimit(RLIMIT_STACK, &stack);
  return {"java",
          cat("-Xmx", memory_mb * 3 / 4, 'm'),
          cat("-Xss", std::min<uint64_t>(stack.rlim_cur / kMiB, 1024), 'm'),
          "-XX:+UseSerialGC",
          "-XX:-UsePerfData",
          "-jar",
          wire::kCompiledProgram};
}

bool has_startup_variable(const LanguageProfile& profile, const std::vector<std::string>& env) {
  const auto is_read_at_startup = [&](std::string_view entry) {
    const auto covers = [name = entry.substr(0, entry.find('='))](std::string_view pattern) {
      return matches(name, pattern);
    };
    if (wire::is_set_by_runner(entry)) return false;
    return std::ranges::any_of(kCommonStartupVariables, covers) ||
           std::ranges::any_of(profile.startup_variables, covers);
  };
  return std::ranges::any_of(env, is_read_at_startup);
}

bool has_startup_file(const LanguageProfile& profile) {
  const auto is_present = [](std::string_view name) {
    std::error_code unreadable;
    return fs::exists(fs::path(login().account.home) / name, unreadable) ||
           fs::exists(fs::path(login().cwd) / name, unreadable);
  };
  return std::ranges::any_of(profile.startup_files, is_present);
}

}  // namespace cloche::guest
