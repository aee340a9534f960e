// A real `python3 main.py`, `node main.js` or `bash main.sh`, held just before it opens the script.
//
// The interpreter loads a runner (see runners/) as it starts. The runner
//   1. writes one byte to descriptor 3, and waits to read one; a snapshot is taken here;
//   2. reads /run/cloche/job: the source's name, the number of arguments, the arguments, and
//      NAME=VALUE for each variable, each followed by a NUL;
//   3. removes its traces, and closes descriptor 3, which starts the code's clock;
//   4. after an uncaught exception, writes its name, message and traceback, with NULs between them,
//      to /run/cloche/exception.
#pragma once

#include "guest/process.h"

namespace cloche::guest {

struct Interpreter {
  wire::Language language = wire::Language::Python;
  Process process;
  Fd control;
  std::vector<std::string> own_files;  // The names in the home that are ours, not the code's.
};

// Blocks until the runner waits. Nothing if it died instead, as when the image lacks the language.
std::optional<Interpreter> prepare_interpreter(const wire::Prepare& order, const Cage& cage);

// Writes the code to the home and sets it going: in `prepared` if that changes nothing, else in a
// new interpreter.
Interpreter release_interpreter(std::optional<Interpreter> prepared, const wire::Run& order,
                                const Cage& cage);

wire::Exception reported_exception();

}  // namespace cloche::guest
