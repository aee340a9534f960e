// Which of a program's leading imports a snapshot may have done for it.
//
// This judges what can be known from the request. The guest judges the rest, when it does the
// imports (runners/python/cloche_imports.py) and when the uploads have come (guest/preload.h).
#pragma once

#include "engine/request.h"

namespace cloche {

struct Imports {
  enum class Kind : uint8_t {
    Standard,  // Of Python's own library.
    Resident,  // Of the program that serves a session's cells.
    Familiar,  // Of the default image's libraries, whose ways are known.
    Unknown,   // They may run any code, so the snapshot is for its owner alone.
  };

  Kind kind = Kind::Standard;
  std::vector<std::string> statements;
  std::string owner;  // Only for Unknown.

  explicit operator bool() const { return !statements.empty(); }
  [[nodiscard]] wire::Preload order() const;
  [[nodiscard]] std::string label() const;
  // Two are alike if this is. It is empty if there are no statements.
  [[nodiscard]] std::string identity() const;
};

inline const Imports kNoImports;

Imports imports_for(const Request& request, std::string_view owner);
Imports imports_for_session(const Request& request);

}  // namespace cloche
