// `cloche mcp` hands over to the Python package, which has the protocol's own SDK.
#include <unistd.h>

#include "base/process.h"
#include "cli/commands.h"

namespace cloche::cli {
namespace {

constexpr const char* kLauncher = R"(
import importlib.util, sys
if sys.path[0] == "":
    del sys.path[0]
if not importlib.util.find_spec("cloche"):
    print(f"cloche: {sys.executable} lacks Cloche's package; in a clone, run `pip install '.[mcp]'`",
          file=sys.stderr)
    sys.exit(125)
from cloche.mcp import main
main()
)";

}  // namespace

int mcp(const Context& context) {
  // pip puts this program beside the Python of its environment.
  const fs::path self = fs::read_symlink("/proc/self/exe");
  fs::path python = self.parent_path() / "python3";
  if (access(python.c_str(), X_OK) < 0) python = require_program("python3", "python3");
  setenv("CLOCHE_BINARY", self.c_str(), 0);
  std::vector<std::string> argv = {python, "-c", kLauncher};
  std::ranges::copy(context.arguments.program_args, std::back_inserter(argv));
  return check(execv(python.c_str(), c_strings(argv).data()), "run ", python);
}

}  // namespace cloche::cli
