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
#pragma once

#include <set>

#include "guest/cage.h"
#include "guest/dialect.h"
#include "guest/process.h"
#include "guest/survey.h"

namespace cloche::guest {

// All that can be done before the code is known is done ahead: under emulation, each
// kernel path that a clone takes for the first time has to be translated anew.
struct Interpreter {
  wire::Language language = wire::Language::Python;
  Dialect dialect;
  Process process;
  Fd to_runner, from_runner;
  std::string source_name;
  Fd source;      // In the home, and waiting for the code.
  Survey survey;  // Of the home, before the code can change it.
  Fd notes;
  Fd finished;                         // Only if it was prepared.
  bool home_has_changed = false;       // By an upload, while it waited.
  uint64_t idle_cpu_us = 0;            // The cage's, while it waited.
  std::set<std::string> names_sought;  // By the imports that it has done ahead, if any.
};

// Blocks until the runner waits. Nothing if it died instead, as when the image lacks the language.
std::optional<Interpreter> prepare_interpreter(const wire::Prepare& order, const Cage& cage);

// Reads a process's program and libraries whole, so that no clone waits for the disk to fetch a
// page.
void cache_mapped_files(pid_t pid);

// Ends `prepared` if the code could tell it from a new interpreter.
void discard_unless_suited(std::optional<Interpreter>& prepared, const wire::Run& order);

// Sets the code going: in `prepared` if that changes nothing, else in a new interpreter.
Interpreter release_interpreter(std::optional<Interpreter> prepared, const wire::Run& order,
                                const Cage& cage);

}  // namespace cloche::guest
