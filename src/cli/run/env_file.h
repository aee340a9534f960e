// Files of NAME=VALUE lines. docs/cli.md gives the rules.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace cloche::cli {

// Errors give `label` and the line number, and never a value, which may be a secret.
std::map<std::string, std::string> parse_env_file(std::string_view text, std::string_view label);

}  // namespace cloche::cli
