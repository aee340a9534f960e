// What the agent knows about each language.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "wire/messages.h"

namespace cloche::guest {

struct Dialect {
  std::string source_suffix;  // Of the file that holds the code.
  std::string entry_suffix;   // Of the file that the interpreter is given.
  std::vector<std::string> command;
  // The options or the variable that load the runner.
  std::vector<std::string> hook_options;
  std::string hook_variable, hook_path;
  // The program that serves a session's cells.
  std::string resident;
  // The interpreter reads these only as it starts. A final * stands for any ending.
  std::vector<std::string_view> startup_variables;
  // The same for files in the home.
  std::vector<std::string_view> startup_files;
  // A command that reads what most programs need, so that a snapshot holds it.
  std::string warm_up;
  // False if it cannot wait for its program, since nothing could reseed it afterwards.
  bool has_runner = true;
};

Dialect dialect_of(wire::Language language);

// The environment of a program whose request sets no variables.
const std::vector<std::string>& base_environment();

// With either, an interpreter that is already running would behave differently from a new one.
bool has_startup_variable(const Dialect& dialect, const std::vector<std::string>& env);
bool has_startup_file(const Dialect& dialect);

}  // namespace cloche::guest
