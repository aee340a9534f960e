// Runs a submission on its tests, and gives each a verdict. Expected output stays on the host.
#pragma once

#include "api/judgement.h"
#include "judge/compiler.h"

namespace cloche {

// `spec` must be valid. Whatever keeps a test from running is thrown, and is never a verdict.
Task<Judgement> judge(const JudgeSpec& spec, const Ceilings& ceilings,
                      const RunInSandbox& run_in_sandbox, Progress progress);

}  // namespace cloche
