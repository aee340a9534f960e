// Decides whether an argument is a file or code, and in which language.
#pragma once

#include "api/specs.h"
#include "cli/arguments.h"

namespace cloche::cli {

struct Source {
  std::string name;  // The path; empty for inline code.
  std::string code;
  Language language = Language::Python;
};

// `chosen` is the language given with -l.
Source load_source(const SourceArgument& argument, std::optional<Language> chosen);

// True for text that was more likely meant as the name of a file than as a program.
bool looks_like_path(std::string_view text, Language language);

}  // namespace cloche::cli
