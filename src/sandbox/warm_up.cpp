#include "sandbox/warm_up.h"

#include "sandbox/execution.h"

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

// The outcome is ignored: if the image lacks the language, the real run will fail and report that.
Task<> run_warm_up(wire::Link& link, Language language) {
  if (is_compiled(language)) co_return;
  // The sandbox may be frozen meanwhile, so the timeout is long. The caller bounds the time.
  ExecSpec exec{.code = kJavaScript, .timeout = 3600};
  if (language == Language::Python) exec.code = kPython;
  if (language == Language::Shell) exec.code = kShell;
  Streams silence;
  Result unused;
  const Supervision unmeasured{.host_cpu = [] { return Duration(); }};
  co_await execute(link, language, exec, silence, unused, unmeasured);
}

}  // namespace cloche
