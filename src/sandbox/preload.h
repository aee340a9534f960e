// Which of a program's leading imports a snapshot may have done for it.
//
// This checks what can be known from the request. The guest checks the rest, when it does the
// imports (runners/python/cloche_imports.py) and when the uploads have come (guest/exec/preload.h).
#pragma once

#include "api/specs.h"
#include "base/clock.h"

namespace cloche {

struct Imports {
  enum class Kind : uint8_t {
    Standard,  // Of Python's own library.
    Session,   // Of the program that serves a session's cells.
    Known,     // Of the default image's libraries, whose side effects are known.
    Unknown,   // They may run any code, so the snapshot is for its owner alone.
  };

  Kind kind = Kind::Standard;
  std::vector<std::string> statements;
  // Only for Unknown.
  std::string owner;
  Duration timeout{};  // The imports get no more time than the program would.

  explicit operator bool() const { return !statements.empty(); }
  [[nodiscard]] wire::Preload message() const;
  [[nodiscard]] std::string label() const;
  // Equal for imports that can share a snapshot. It is empty if there are no statements.
  [[nodiscard]] std::string identity() const;
};

inline const Imports kNoImports;

Imports imports_for(const RunSpec& run, std::string_view owner);
Imports imports_for_session(const SandboxSpec& sandbox, const ExecSpec& exec);

}  // namespace cloche
