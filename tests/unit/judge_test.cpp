#include "cli/batch/pass_rates.h"
#include "judge/comparer.h"
#include "judge/trial.h"
#include "support.h"

namespace cloche {
namespace {

std::string difference_of(std::string_view output, std::string_view expected, Comparison how = {}) {
  Comparer comparer(expected, how);
  comparer.feed(output);
  return comparer.finish();
}

TEST(Comparer, TokensIgnoreOnlyWhiteSpaceAndAByteOrderMark) {
  EXPECT_EQ(difference_of(" 1\t22 \n\n",
                          "\xef\xbb\xbf"
                          "1\r\n22"),
            "");
  EXPECT_EQ(difference_of("\n", ""), "");
  EXPECT_EQ(difference_of("1 2 2", "1 22"), "the output differs at token 2");
  EXPECT_EQ(difference_of("122", "1 22"), "the output differs at token 1");
  EXPECT_EQ(difference_of("1", "1 22"), "the output ends too soon, before token 2");
  EXPECT_EQ(difference_of("1 22 3", "1 22"), "the output should end before token 3");
  EXPECT_NE(difference_of("1.0", "1"), "");
}

TEST(Comparer, ExactIgnoresNothing) {
  const Comparison exact{.is_exact = true};
  EXPECT_EQ(difference_of("a\n", "a\n", exact), "");
  EXPECT_EQ(difference_of("a\n", "a", exact), "the output differs at byte 2");
  EXPECT_EQ(difference_of("a", "a\n", exact), "the output ends too soon, before byte 2");
}

TEST(Comparer, AToleranceIsAbsoluteOrRelativeAndSparesIntegers) {
  const Comparison close{.tolerance = 1e-6};
  EXPECT_EQ(difference_of("yes 1e-7 3.0000001 2000001.0 nan", "yes 0 3 2e6 nan", close), "");
  for (const char* wrong : {"1000000008", "1000002000.0", "nan", "inf", "1000000007x"})
    EXPECT_NE(difference_of(wrong, "1000000007", close), "") << wrong;
  EXPECT_NE(difference_of("1.5", "inf", close), "");
  EXPECT_EQ(difference_of("0.500001", "0.500000", close), "");
}

TEST(Trial, ALateProgramThatIsPastItsMemoryHasMetTheMemoryLimit) {
  JudgeSpec spec;
  spec.run.sandbox.memory_mb = 64;
  const TestCase test;
  for (const Status status : {Status::Timeout, Status::CpuLimit}) {
    const auto verdict_at = [&](uint64_t peak_mb) {
      Result result;
      result.status = status;
      result.memory_peak_kb = peak_mb * kKiB;
      return Trial(spec, test, {}).conclude(result).verdict;
    };
    EXPECT_EQ(verdict_at(64), Verdict::TimeLimit);
    EXPECT_EQ(verdict_at(65), Verdict::MemoryLimit);
  }
}

TEST(PassRates, AreTheUnbiasedEstimate) {
  cli::PassRates rates;
  for (int sample = 0; sample < 10; ++sample) {
    rates.count("a", sample < 2);
    rates.count("b", false);
  }
  EXPECT_EQ(rates.summary(), "2 problems: pass@1 10%, pass@5 38.9%, pass@10 50%");
}

}  // namespace
}  // namespace cloche
