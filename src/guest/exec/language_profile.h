// What the agent knows about each language.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "wire/messages.h"

namespace cloche::guest {

struct LanguageProfile {
  std::string source_suffix;  // The suffix of the file that holds the code.
  std::string entry_suffix;   // The suffix of the file that the interpreter runs.
  std::vector<std::string> command;
  // The options or the variable that load the runner.
  std::vector<std::string> hook_options;
  std::string hook_variable, hook_path;
  // The program that serves a session's cells.
  std::string session_program;
  // The interpreter reads these only as it starts. A final * stands for any ending.
  std::vector<std::string_view> startup_variables;
  // Files in the home or the working folder that the interpreter reads only as it starts.
  std::vector<std::string_view> startup_files;
  // A command that reads what most programs need, so that a snapshot holds it.
  std::string warm_up;
  // False if the interpreter cannot be started in advance, because nothing could reseed it later.
  bool has_runner = true;
};

LanguageProfile profile_of(wire::Language language);
// The command that runs what was compiled from that language.
std::vector<std::string> compiled_command(wire::Language language, uint32_t memory_mb);

// If either is true, a prepared interpreter would behave differently from a new one.
bool has_startup_variable(const LanguageProfile& profile, const std::vector<std::string>& env);
bool has_startup_file(const LanguageProfile& profile);

}  // namespace cloche::guest
