#include "judge/trial.h"

#include "base/random.h"

namespace cloche {
namespace {

constexpr double kUsualOutputLimit = 64 * kMiB;
constexpr double kKeptOutput = 4 * kKiB;

// Some test suites use `console.assert`, which would only print.
constexpr std::string_view kStrictAssert =
    "\n;globalThis.console.assert = globalThis.process.getBuiltinModule('assert').ok;\n";

// How each runtime says that an allocation has failed, which it may see before the kernel does.
constexpr auto kOutOfMemory = std::to_array<std::string_view>(
    {"std::bad_alloc", "java.lang.OutOfMemoryError", "runtime: out of memory",
     "memory allocation of ", "JavaScript heap out of memory"});

bool has_run_out_of_memory(const Result& result) {
  const std::string said = result.ok() ? "" : result.err.bytes();
  return result.status == Status::OutOfMemory || result.exception.name == "MemoryError" ||
         std::ranges::any_of(kOutOfMemory,
                             [&](auto sign) { return said.find(sign) != std::string::npos; });
}

// Python has no traceback for an error in the script's own text.
bool is_syntax_error(const Exception& exception) {
  return (exception.name == "SyntaxError" || exception.name == "IndentationError" ||
          exception.name == "TabError") &&
         exception.traceback.find("Traceback (most recent call last)") == std::string::npos;
}

std::string describe_failure(const Result& result) {
  const auto& [name, message, traceback] = result.exception;
  if (!name.empty()) return printable(message.empty() ? name : cat(name, ": ", message));
  return result.reason.empty() ? cat("exit code ", result.exit_code) : result.reason;
}

}  // namespace

Trial::Trial(const JudgeSpec& spec, const TestCase& test, ExecSpec exec)
    : test_(test),
      language_(spec.run.sandbox.language),
      memory_mb_(spec.run.sandbox.memory_mb),
      exec_(std::move(exec)),
      limits_{static_cast<uint64_t>(exec_.limits.max_stdout.value_or(kUsualOutputLimit)),
              static_cast<uint64_t>(exec_.limits.max_stderr.value_or(kUsualOutputLimit))} {
  exec_.limits.max_stdout = exec_.limits.max_stderr = kKeptOutput;
  exec_.max_display_bytes = 0;
  exec_.mode.is_case = true;
  if (is_compiled(language_)) exec_.code.clear();
  if (test.expected) comparer_.emplace(*test.expected, spec.compare);
  if (test.code) token_ = new_id();
  // All cases in Python share one file, so it has the call if any of them needs that.
  if (language_ == Language::Python &&
      std::ranges::any_of(spec.tests, [](const TestCase& each) { return each.code.has_value(); }))
    exec_.code += "\n\nif __name__ == '__main__': __import__('cloche_cases').run_test()\n";
  if (!test.code) return;
  if (language_ == Language::Python) {
    exec_.mode.test = cat(token_, '\0', without_bom(*test.code));
  } else {
    exec_.code +=
        cat(kStrictAssert, without_bom(*test.code),
            "\n;globalThis.process.getBuiltinModule('fs').appendFileSync('/run/cloche/notes', ",
            "['value', '", token_, "', ''].join('\\x00'));\n");
  }
}

void Trial::take_output(wire::Stdio stdio, std::string_view bytes) {
  const size_t index = stdio == wire::Stdio::Out ? 0 : 1;
  sizes_.at(index) += bytes.size();
  if (sizes_.at(index) > limits_.at(index)) past_output_limit_.set();
  if (comparer_ && stdio == wire::Stdio::Out) comparer_->feed(bytes);
}

TestResult Trial::conclude(const Result& result) {
  auto [verdict, reason] = verdict_on(result);
  return {verdict,          std::move(reason),     result.out.bytes(), result.err.bytes(),
          result.exit_code, result.timing.execute, result.cpu,         result.memory_peak_kb};
}

std::pair<Verdict, std::string> Trial::verdict_on(const Result& result) {
  for (const size_t index : {0, 1}) {
    if (sizes_.at(index) <= limits_.at(index)) continue;
    return {Verdict::OutputLimit, cat("too much output: the limit is ", limits_.at(index),
                                      " bytes (", index == 0 ? "max_stdout" : "max_stderr", ')')};
  }
  const bool is_late = result.status == Status::Timeout || result.status == Status::CpuLimit;
  // On gVisor, a program that is past its memory can crawl for a while before it is killed.
  if (is_late && result.memory_peak_kb > memory_mb_ * kKiB)
    return {Verdict::MemoryLimit, memory_limit_reason(memory_mb_)};
  if (is_late) return {Verdict::TimeLimit, result.reason};
  if (has_run_out_of_memory(result)) return {Verdict::MemoryLimit, describe_failure(result)};
  if (language_ == Language::Python && is_syntax_error(result.exception))
    return {Verdict::CompileError, describe_failure(result)};
  if (test_.code && result.exception.name.starts_with("AssertionError"))
    return {Verdict::WrongAnswer, describe_failure(result)};
  if (!result.ok()) return {Verdict::RuntimeError, describe_failure(result)};
  // The limit is checked only now and then, so a program can end a little past it.
  if (const auto most = exec_.limits.cpu_seconds; most && in_seconds(result.cpu) > *most)
    return {Verdict::TimeLimit, cpu_limit_reason(*most)};
  if (test_.code && result.value != token_)
    return {Verdict::WrongAnswer, "the program exited before the test's code had reached its end"};
  std::string difference = comparer_ ? comparer_->finish() : "";
  const Verdict verdict = difference.empty() ? Verdict::Accepted : Verdict::WrongAnswer;
  return {verdict, std::move(difference)};
}

}  // namespace cloche
