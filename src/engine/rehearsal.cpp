#include "engine/rehearsal.h"

#include "base/error.h"
#include "engine/execution.h"

namespace cloche {
namespace {

constexpr const char* kPython = R"(
def total(numbers, start=0):
    """Common statements."""
    for number in numbers:
        if number % 2 == 0 and number > 1:
            start += number * 3 - 1
    return start
names = {f"n{i}": [i, i / 2] for i in range(4)}
assert total(range(9)) != len(names)
print("total", total((1, 2)), sorted(names))
print(1)
)";

constexpr const char* kJavaScript = R"(
const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
console.log(`total ${total([1, 2])}`, { names: ["a"] });
console.log(1);
)";

constexpr const char* kShell = R"(
for name in a b; do echo "$name"; done | cat
echo 1
)";

}  // namespace

// How it ends does not matter: the image may lack the language, and then so will the real run.
Task<> run_rehearsal(wire::Link& link, Language language) {
  Request request;
  request.language = language;
  request.code = kJavaScript;
  if (language == Language::Python) request.code = kPython;
  if (language == Language::Shell) request.code = kShell;
  request.timeout = 3600;  // The sandbox may be frozen meanwhile. The caller bounds the time.
  Streams silence;
  Result unused;
  const Oversight unmeasured{.host_cpu = [] { return Duration(); }};
  co_await execute(link, request, silence, unused, unmeasured);
}

}  // namespace cloche
