#include "engine/imports.h"

#include <set>

#include "base/codec.h"
#include "engine/python_head.h"
#include "engine/sizing.h"

namespace cloche {
namespace {

constexpr size_t kMostStatements = 12;
// With less, a familiar library might not have loaded.
constexpr int64_t kLeastMemoryMb = 256;
constexpr int64_t kLeastProcessesPerCpu = 16;

// Each list has a space before and after every name.
constexpr std::string_view kFamiliar = " PIL matplotlib numpy pandas requests scipy sympy ";
// What `from` takes of these is loaded already.
constexpr std::string_view kWhole = " numpy pandas requests sympy ";
constexpr std::string_view kUsingNumpy = " matplotlib pandas scipy ";
// Standard modules that take long enough to be worth a snapshot.
constexpr std::string_view kSlow =
    " argparse asyncio collections copy csv dataclasses datetime decimal enum fractions functools"
    " hashlib json logging pathlib pprint random re shutil statistics string subprocess tempfile"
    " textwrap traceback typing unittest ";
// Others whose import changes nothing for what comes after.
constexpr std::string_view kHarmless =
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
      found.module == package_of(found.module) && !is_among(found.module, kWhole);
  for (const auto& name : found.names) {
    const bool is_lower = name == lowercase(name);
    if (may_hold_modules && (is_lower || found.module == "PIL"))
      statements.push_back(cat("from ", found.module, " import ", name));
  }
  if (statements.empty()) statements.push_back("import " + found.module);
  return statements;
}

struct Head {
  std::set<std::string> standard;
  std::vector<std::string> libraries;
  bool has_others = false;
  bool has_numpy = false;  // By way of another library.
};

Head head_of(const Request& request) {
  const bool may_have_others = !request.packages.empty() || request.image != "default";
  Head head;
  for (const auto& found : leading_imports(request.code)) {
    const std::string_view package = package_of(found.module);
    if (is_among(package, kSlow)) head.standard.insert(cat("import ", package));
    if (is_among(package, kSlow) || is_among(package, kHarmless)) continue;
    const bool is_other = !is_among(package, kFamiliar);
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

bool starts_as_usual(const Request& request) {
  return request.language == Language::Python && !request.cold && request.env_vars.empty();
}

bool leaves_room(const Request& request) {
  const wire::Limits limits = limits_of(request);
  const SizeClass size = SizeClass::of(request);
  return request.memory_mb >= kLeastMemoryMb && limits.open_files >= size.limits().open_files &&
         request.max_processes >= kLeastProcessesPerCpu * size.cpus;
}

// Unknown code could look at any of these as it loads.
bool is_bare(const Request& request) {
  return request.args.empty() && !request.has_uploads() && request.network.is_closed() &&
         limits_of(request) == SizeClass::of(request).limits();
}

}  // namespace

wire::Preload Imports::order() const {
  return {.code = join(statements, "\n"), .is_trusted = kind != Kind::Unknown};
}

std::string Imports::label() const {
  if (kind == Kind::Resident) return "for sessions";
  return "after " + printable(join(statements, "; "), 120);
}

std::string Imports::identity() const {
  return statements.empty() ? "" : cat(encode(order()), encode(owner));
}

Imports imports_for(const Request& request, std::string_view owner) {
  if (!starts_as_usual(request) || !leaves_room(request)) return {};
  const bool has_packages = !request.packages.empty();
  auto [standard, libraries, has_others, has_numpy] = head_of(request);
  Imports imports;
  if (libraries.empty()) {
    // A package may have taken a standard module's name.
    if (!has_packages) imports.statements.assign(standard.begin(), standard.end());
  } else if (has_packages || has_others) {
    if (is_bare(request)) imports = {Imports::Kind::Unknown, libraries, std::string(owner)};
  } else {
    std::ranges::sort(libraries);
    if (has_numpy) std::erase(libraries, "import numpy");
    imports = {.kind = Imports::Kind::Familiar, .statements = libraries};
  }
  if (imports.statements.size() > kMostStatements) imports.statements.resize(kMostStatements);
  return imports;
}

Imports imports_for_session(const Request& request) {
  if (!starts_as_usual(request) || !request.packages.empty()) return {};
  return {.kind = Imports::Kind::Resident, .statements = {"import cloche_session"}};
}

}  // namespace cloche
