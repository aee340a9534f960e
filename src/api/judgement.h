// How a submission did on its tests. docs/judging.md describes each field.
#pragma once

#include "api/result.h"

namespace cloche {

enum class Verdict : uint8_t {
  Accepted,
  WrongAnswer,
  RuntimeError,
  TimeLimit,
  MemoryLimit,
  OutputLimit,
  CompileError
};

inline constexpr auto kVerdictNames =
    std::to_array<std::string_view>({"accepted", "wrong_answer", "runtime_error", "time_limit",
                                     "memory_limit", "output_limit", "compile_error"});

constexpr std::string_view name_of(Verdict verdict) {
  return kVerdictNames.at(static_cast<size_t>(verdict));
}

struct TestResult {
  Verdict verdict = Verdict::Accepted;
  std::string reason;
  std::string out, err;  // The head and the tail of each.
  int exit_code = 0;
  Duration time{}, cpu{};
  uint64_t memory_peak_kb = 0;
};

struct Judgement {
  std::string id;
  Verdict verdict = Verdict::Accepted;  // The first that is not Accepted.
  size_t total = 0;
  std::string compile_output;
  std::vector<TestResult> tests;  // Those that were run, in order.
  std::vector<Warning> warnings;
  Duration duration{};
  Isolation isolation;
};

}  // namespace cloche
