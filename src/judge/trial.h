// One test of a submission: what the sandbox is given for it, and the verdict on what comes back.
#pragma once

#include "api/judgement.h"
#include "api/streams.h"
#include "judge/comparer.h"

namespace cloche {

class Trial {
 public:
  // `exec` is the submission's. `test` must outlive this.
  Trial(const JudgeSpec& spec, const TestCase& test, ExecSpec exec);

  [[nodiscard]] const ExecSpec& exec() const { return exec_; }
  std::string read_input() { return input_.next(); }
  void take_output(wire::Stdio stdio, std::string_view bytes);
  Task<> until_past_output_limit() { return past_output_limit_.wait(); }

  TestResult conclude(const Result& result);

 private:
  std::pair<Verdict, std::string> verdict_on(const Result& result);

  const TestCase& test_;
  Language language_;
  uint64_t memory_mb_;
  ExecSpec exec_;
  HeldInput input_{test_.input};
  std::optional<Comparer> comparer_;
  std::string token_;  // What the sandbox says once the test's code has reached its end.
  std::array<uint64_t, 2> limits_, sizes_{};  // Of stdout and stderr.
  Latch past_output_limit_;
};

}  // namespace cloche
