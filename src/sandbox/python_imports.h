// Reads the imports with which a Python program opens.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cloche {

struct ImportStatement {
  std::string module;
  std::vector<std::string> names;  // Those after `from MODULE import`, but for a star.

  bool operator==(const ImportStatement&) const = default;
};

// Skips comments and a docstring, and stops at any other or ambiguous statement. Every module and
// name is made of ASCII identifiers.
std::vector<ImportStatement> leading_imports(std::string_view code);

}  // namespace cloche
