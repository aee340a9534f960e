// A real `python3 main.py`, `node main.js` or `bash main.sh`, held just before it reads the script.
//
// The interpreter loads a runner (see runners/) as it starts. The runner
//   1. writes a byte to descriptor 4, and waits for one on descriptor 3; a snapshot is taken here;
//   2. if that byte is "+", reads /run/cloche/job: the source's name, the number of arguments, the
//      arguments, and NAME=VALUE for each variable, each followed by a NUL;
//   3. removes its traces, and closes both descriptors, which starts a new interpreter's clock;
//   4. appends its notes, on displays and on an uncaught exception, to /run/cloche/notes;
//   5. if /run/cloche/finished exists and nothing is left to do but exit with 0, may give that file
//      a size, close every descriptor and stop itself. Nobody then waits for its memory to be
//      freed.
//
// For cases, the byte is "f". Python then does step 2, and forks for each: see guest/judge/.
#pragma once

#include <set>

#include "guest/exec/language_profile.h"
#include "guest/exec/process.h"
#include "guest/files/change_scanner.h"
#include "guest/limits/resource_controller.h"

namespace cloche::guest {

// Everything that does not depend on the code is done before the snapshot: under emulation, each
// kernel path that a clone takes for the first time has to be translated anew.
struct Interpreter {
  wire::Language language = wire::Language::Python;
  LanguageProfile profile;
  Process process;
  Fd to_runner, from_runner;
  std::string source_path;
  Fd source;              // The file to which the code will be written.
  ChangeScanner scanner;  // Holds the state of the home from before the code runs.
  Fd notes;
  Fd finished;                           // Open only for a prepared interpreter.
  bool home_has_changed = false;         // By an upload, while the interpreter waited.
  uint64_t idle_cpu_us = 0;              // The total CPU time used before the code starts.
  std::set<std::string> imported_names;  // Top-level names that preloading looked up.
  bool is_running = false;               // It has nothing more to do before the code.
  Fd fork_server;  // Set if that is its parent, and so reports its end on this socket.
};

// Empties the file of notes, and opens it.
Fd new_notes();

// Blocks until the runner waits. Returns nothing if it died, as when the image lacks the language.
std::optional<Interpreter> prepare_interpreter(const wire::Prepare& message,
                                               const ResourceController& controller);

// Reads a process's program and libraries into the page cache, so that no clone waits for the disk.
void cache_mapped_files(pid_t pid);

// Kills `prepared`, and removes its file.
void discard(std::optional<Interpreter>& prepared);
// Does that if the code would behave differently there than in a new interpreter.
void discard_unless_reusable(std::optional<Interpreter>& prepared, const wire::Run& message);

// Starts the code: in `prepared` if that is reusable, otherwise in a new interpreter.
Interpreter release_interpreter(std::optional<Interpreter> prepared, const wire::Run& message,
                                const ResourceController& controller);

}  // namespace cloche::guest
