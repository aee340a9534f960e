#include "api/names.h"

namespace cloche {
namespace {

// The first name of each language is its proper one.
constexpr auto kLanguageNames = std::to_array<std::pair<std::string_view, Language>>({
    {"python", Language::Python},
    {"py", Language::Python},
    {"python3", Language::Python},
    {"javascript", Language::JavaScript},
    {"js", Language::JavaScript},
    {"node", Language::JavaScript},
    {"typescript", Language::TypeScript},
    {"ts", Language::TypeScript},
    {"shell", Language::Shell},
    {"bash", Language::Shell},
    {"sh", Language::Shell},
    {"raw", Language::Shell},
    {"c", Language::C},
    {"cpp", Language::Cpp},
    {"c++", Language::Cpp},
    {"java", Language::Java},
    {"go", Language::Go},
    {"rust", Language::Rust},
});

}  // namespace

std::optional<Language> find_language(std::string_view name) {
  for (const auto& [spelling, language] : kLanguageNames) {
    if (spelling == lowercase(name)) return language;
  }
  return std::nullopt;
}

Language parse_language(std::string_view name) {
  if (const auto language = find_language(name)) return *language;
  refuse("unknown language ", quote(name), "; choose ", kLanguageChoices);
}

void check_interpreted(Language language) {
  if (!is_compiled(language)) return;
  refuse("a session has no interpreter for ", name_of(language),
         "; choose python, javascript, typescript or shell, and run the compiler as a command");
}

Language parse_interpreted_language(std::string_view name) {
  const Language language = parse_language(name);
  check_interpreted(language);
  return language;
}

std::string_view name_of(Language language) {
  return std::ranges::find(kLanguageNames, language, [](auto& pair) { return pair.second; })->first;
}

std::string parse_backend(std::string_view name) {
  std::string known = lowercase(trim(name));
  if (known == kAutoBackend || std::ranges::count(kBackendNames, known) > 0) return known;
  refuse("unknown backend ", quote(name), "; choose ", kAutoBackend, ", ",
         join(kBackendNames, ", "));
}

IsolationLayer parse_isolation_layer(std::string_view name) {
  const auto* found = std::ranges::find(kIsolationLayerNames, lowercase(trim(name)));
  if (found == kIsolationLayerNames.end()) {
    refuse("unknown isolation layer ", quote(name), "; the layers are ",
           join(kIsolationLayerNames, ", "));
  }
  return static_cast<IsolationLayer>(found - kIsolationLayerNames.begin());
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && isdigit(static_cast<uint8_t>(name[0])) == 0 && is_made_of(name, "_");
}

}  // namespace cloche
