#include "cli/run/source.h"

#include <unistd.h>

#include "api/validation.h"
#include "base/text_file.h"

namespace cloche::cli {
namespace {

std::optional<Language> language_by_extension(const fs::path& path) {
  const std::string extension = lowercase(path.extension().native());
  if (extension == ".py") return Language::Python;
  if (extension == ".js" || extension == ".mjs" || extension == ".cjs") return Language::JavaScript;
  if (extension == ".ts" || extension == ".mts" || extension == ".cts") return Language::TypeScript;
  if (extension == ".sh" || extension == ".bash") return Language::Shell;
  if (extension == ".c") return Language::C;
  if (extension == ".cpp" || extension == ".cc" || extension == ".cxx") return Language::Cpp;
  if (extension == ".java") return Language::Java;
  if (extension == ".go") return Language::Go;
  if (extension == ".rs") return Language::Rust;
  return std::nullopt;
}

// Any word may name the language, as in `#!/usr/bin/env -S python3.13 -u`.
std::optional<Language> language_by_shebang(std::string_view code, std::string_view label) {
  if (!code.starts_with("#!")) return std::nullopt;
  const auto line = trim(code.substr(0, code.find('\n')));
  for (const auto word : split(line.substr(2), ' ')) {
    std::string program = fs::path(word).filename();
    program.erase(program.find_last_not_of("0123456789.") + 1);
    if (program == "nodejs") return Language::JavaScript;
    if (program == "tsx" || program == "ts-node") return Language::TypeScript;
    if (program == "dash") return Language::Shell;
    if (const auto language = find_language(program)) return language;
  }
  refuse(label, " starts with ", quote(line),
         ", which names no language that Cloche runs; choose one with -l");
}

bool has_any(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) != std::string_view::npos;
}

Source read_source(const SourceArgument& argument, Language likely) {
  const std::string& text = argument.text;
  if (argument.is_code) return {.code = text};
  if (text == "-") {
    return {"-", read_text(STDIN_FILENO, "the code on stdin", kLargestCode, Fault::InvalidRequest)};
  }
  std::error_code error;
  if (fs::exists(fs::symlink_status(text, error))) {
    return {text, read_text_file(text, kLargestCode, Fault::InvalidRequest)};
  }
  if (looks_like_path(text, likely)) {
    refuse("cannot read ", quote(text), ": ", error.message(),
           "; check the path, or use -c if this is code");
  }
  if (text.empty()) refuse("a source is empty; name a file, or give code");
  return {.code = text};
}

}  // namespace

bool looks_like_path(std::string_view text, Language language) {
  if (text.empty() || has_any(text, "\n=;\"$|<>&#`")) return false;
  const bool has_space = has_any(text, " \t");
  if (has_space && language == Language::Shell) return false;
  if (language_by_extension(text)) return !text.starts_with("import ") && !text.starts_with("//");
  if (has_space || has_any(text, "()[]{}'")) return false;
  // Such as data.txt or src/tool, but not 1/0 or 3.14.
  return has_any(text, "./") &&
         std::ranges::any_of(text, [](uint8_t c) { return isalpha(c) != 0; });
}

Source load_source(const SourceArgument& argument, std::optional<Language> chosen) {
  Source source = read_source(argument, chosen.value_or(Language::Python));
  const std::string label = source.name.empty() ? "the code" : quote(source.name);
  if (!chosen) chosen = language_by_extension(source.name);
  if (!chosen) chosen = language_by_shebang(source.code, label);
  if (!chosen && fs::path(source.name).has_extension()) {
    refuse("cannot tell the language of ", label, "; give -l with ", kLanguageChoices);
  }
  source.language = chosen.value_or(Language::Python);
  // The file loses its name in the guest, so its content must say that it is a module.
  if (source.language == Language::JavaScript && source.name.ends_with(".mjs"))
    source.code += "\nexport {};\n";
  return source;
}

}  // namespace cloche::cli
