#include "sandbox/preload.h"

#include <set>

#include "backend/size_class.h"
#include "base/codec.h"
#include "sandbox/execution.h"
#include "sandbox/python_imports.h"

namespace cloche {
namespace {

constexpr size_t kMostStatements = 12;
// With less memory or fewer processes, a known library might fail to load.
constexpr int64_t kLeastMemoryToPreloadMb = 256;
constexpr int64_t kLeastProcessesPerCpu = 16;

// Each list has a space before and after every name.
constexpr std::string_view kKnownLibraries =
    " IPython PIL bs4 docx jinja2 lxml matplotlib networkx numpy openpyxl pandas plotly pptx pypdf"
    " reportlab requests scipy seaborn sklearn statsmodels sympy tabulate tqdm xlsxwriter yaml ";
// Importing one of these packages also loads everything that `from` could import from it.
constexpr std::string_view kFullyLoaded =
    " networkx numpy pandas requests seaborn sympy tabulate yaml ";
constexpr std::string_view kUsingNumpy = " matplotlib pandas scipy seaborn sklearn ";
// Standard modules that take long enough to be worth a snapshot.
constexpr std::string_view kSlowModules =
    " argparse asyncio collections copy csv dataclasses datetime decimal enum fractions functools"
    " hashlib json logging pathlib pprint random re shutil statistics string subprocess tempfile"
    " textwrap traceback typing unittest ";
// Other standard modules, whose import does not affect later imports.
constexpr std::string_view kHarmlessModules =
    " __future__ abc array ast base64 binascii bisect calendar cmath codecs concurrent contextlib"
    " difflib email errno fnmatch gc glob gzip heapq hmac html http importlib inspect io ipaddress"
    " itertools math multiprocessing numbers operator os pickle platform queue secrets shlex signal"
    " socket sqlite3 struct sys tarfile threading time timeit tomllib types unicodedata urllib uuid"
    " warnings weakref xml zipfile zlib zoneinfo ";

bool is_among(std::string_view name, std::string_view list) {
  return list.find(cat(' ', name, ' ')) != std::string_view::npos;
}

std::string_view package_of(std::string_view module) { return module.substr(0, module.find('.')); }

// A name after `from` matters only if it may be a module. Leaving the others out lets more programs
// share a snapshot.
std::vector<std::string> statements_of(const ImportStatement& found) {
  std::vector<std::string> statements;
  const bool may_hold_modules =
      found.module == package_of(found.module) && !is_among(found.module, kFullyLoaded);
  for (const auto& name : found.names) {
    const bool is_lower = name == lowercase(name);
    if (may_hold_modules && (is_lower || found.module == "PIL"))
      statements.push_back(cat("from ", found.module, " import ", name));
  }
  if (statements.empty()) statements.push_back("import " + found.module);
  return statements;
}

struct LeadingImports {
  std::set<std::string> standard;
  std::vector<std::string> libraries;
  bool has_others = false;
  bool has_numpy = false;  // By way of another library.
};

LeadingImports classify_imports(const RunSpec& run) {
  const bool may_have_others = !run.sandbox.packages.empty() || run.sandbox.image != "default";
  LeadingImports head;
  for (const auto& found : leading_imports(run.exec.code)) {
    const std::string_view package = package_of(found.module);
    if (is_among(package, kSlowModules)) head.standard.insert(cat("import ", package));
    if (is_among(package, kSlowModules) || is_among(package, kHarmlessModules)) continue;
    const bool is_other = !is_among(package, kKnownLibraries);
    if (is_other && !may_have_others) break;
    head.has_others = head.has_others || is_other;
    head.has_numpy = head.has_numpy || is_among(package, kUsingNumpy);
    for (auto& statement : statements_of(found)) {
      if (std::ranges::count(head.libraries, statement) == 0)
        head.libraries.push_back(std::move(statement));
    }
  }
  return head;
}

bool starts_as_usual(const SandboxSpec& sandbox, const ExecSpec& exec) {
  return sandbox.language == Language::Python && !sandbox.cold && sandbox.user.empty() &&
         sandbox.cwd.empty() && std::ranges::all_of(environment_of(exec), wire::is_set_by_runner);
}

bool leaves_room(const RunSpec& run) {
  const wire::Limits limits = limits_of(run.sandbox);
  const SizeClass size = SizeClass::of(run.sandbox);
  return run.sandbox.memory_mb >= kLeastMemoryToPreloadMb &&
         limits.open_files >= size.limits().open_files &&
         run.sandbox.max_processes >= kLeastProcessesPerCpu * size.cpus;
}

// An unknown package could read the arguments, uploads, network or limits while it loads.
bool has_no_inputs(const RunSpec& run) {
  return run.exec.args.empty() && !run.files.has_uploads() && run.sandbox.network.is_closed() &&
         limits_of(run.sandbox) == SizeClass::of(run.sandbox).limits();
}

}  // namespace

wire::Preload Imports::message() const {
  return {.code = join(statements, "\n"), .is_trusted = kind != Kind::Unknown};
}

std::string Imports::label() const {
  if (kind == Kind::Session) return "for sessions";
  return "after " + printable(join(statements, "; "), 120);
}

std::string Imports::identity() const {
  return statements.empty() ? "" : cat(encode(message()), encode(owner));
}

Imports imports_for(const RunSpec& run, std::string_view owner) {
  if (!starts_as_usual(run.sandbox, run.exec) || !leaves_room(run)) return {};
  if (run.sandbox.root && run.files.has_uploads()) return {};  // They may replace any module.
  const bool has_packages = !run.sandbox.packages.empty();
  auto [standard, libraries, has_others, has_numpy] = classify_imports(run);
  Imports imports;
  if (libraries.empty()) {
    // A package may have taken a standard module's name.
    if (!has_packages) imports.statements.assign(standard.begin(), standard.end());
  } else if (has_packages || has_others) {
    if (has_no_inputs(run))
      imports = {Imports::Kind::Unknown, libraries, std::string(owner),
                 from_seconds(run.exec.timeout)};
  } else {
    std::ranges::sort(libraries);
    if (has_numpy) std::erase(libraries, "import numpy");
    imports = {.kind = Imports::Kind::Known, .statements = libraries};
  }
  if (imports.statements.size() > kMostStatements) imports.statements.resize(kMostStatements);
  return imports;
}

Imports imports_for_session(const SandboxSpec& sandbox, const ExecSpec& exec) {
  if (!starts_as_usual(sandbox, exec) || !sandbox.packages.empty()) return {};
  return {.kind = Imports::Kind::Session, .statements = {"import cloche_session"}};
}

}  // namespace cloche
