// The names by which users choose a language, a backend or an isolation layer.
#pragma once

#include "base/error.h"
#include "jail/isolation.h"
#include "wire/messages.h"

namespace cloche {

using wire::Language;

// Those that have an interpreter, and so can be used in a session.
inline constexpr auto kLanguages =
    std::to_array({Language::Python, Language::JavaScript, Language::TypeScript, Language::Shell});
inline constexpr std::string_view kLanguageChoices =
    "python, javascript, typescript, shell, c, cpp, java, go or rust";
inline constexpr auto kBackendNames =
    std::to_array<std::string_view>({"qemu", "firecracker", "gvisor", "container"});
inline constexpr std::string_view kAutoBackend = "auto";

// These throw InvalidRequest, with the known names in the message.
Language parse_language(std::string_view name);
Language parse_interpreted_language(std::string_view name);
std::string parse_backend(std::string_view name);
IsolationLayer parse_isolation_layer(std::string_view name);

void check_interpreted(Language language);

std::optional<Language> find_language(std::string_view name);
std::string_view name_of(Language language);
bool is_variable_name(std::string_view name);

}  // namespace cloche
