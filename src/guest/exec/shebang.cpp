#include "guest/exec/shebang.h"

#include "base/text.h"

namespace cloche::guest {

std::vector<std::string> shebang_of(std::string_view code) {
  if (!code.starts_with("#!")) return {};
  const std::string_view line = trim(code.substr(2, code.find('\n') - 2));
  const std::string_view program = line.substr(0, line.find_first_of(" \t"));
  const std::string_view argument = trim(line.substr(program.size()));
  const bool is_plain_bash = line == "/bin/bash" || line == "/usr/bin/bash" ||
                             (program == "/usr/bin/env" && argument == "bash");
  if (program.empty() || is_plain_bash) return {};
  if (argument.empty()) return {std::string(program)};
  return {std::string(program), std::string(argument)};
}

}  // namespace cloche::guest
