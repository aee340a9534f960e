#include "fake_host.h"

namespace cloche {
namespace {

class SnapshotsTest : public FakeHost {};

TEST_F(SnapshotsTest, RunsThatComeAtOnceShareOneBoot) {
  serve([&]() -> Task<> {
    const SandboxSpec shell{.language = Language::Shell};
    Result first;
    Result second;
    const int before = fake->boots;
    co_await both(assign(first, run("1", shell)), assign(second, run("2", shell)));
    EXPECT_EQ(fake->boots, before + 1);
    EXPECT_EQ(first.start, Start::Boot);
    EXPECT_EQ(second.start, Start::Snapshot);
  });
}

TEST_F(SnapshotsTest, OneThatFailsToRestoreIsMadeAgainOnce) {
  serve([&]() -> Task<> {
    fake->failing_restores = 1;
    Result result = co_await run("1");
    EXPECT_EQ(result.start, Start::Boot);
    fake->failing_restores = 2;
    const std::string error = co_await error_in(assign(result, run("1")));
    EXPECT_EQ(error, "it could not be restored");
  });
}

TEST_F(SnapshotsTest, ANewVersionOfTheBackendGetsItsOwn) {
  serve([&]() -> Task<> {
    const Result before = co_await run("1");
    fake->version = "2";
    const Result after = co_await run("1");
    EXPECT_EQ(before.start, Start::Snapshot);
    EXPECT_EQ(after.start, Start::Boot);
  });
}

TEST_F(SnapshotsTest, ALibraryIsImportedOnceAndAStandardModuleOnlyAtItsThirdUse) {
  config.import_ahead = true;
  serve([&]() -> Task<> {
    for (int n = 0; n < 2; ++n) co_await run("import pandas");
    EXPECT_EQ(fake->preloads, 1);
    for (int n = 0; n < 2; ++n) co_await run("import json");
    EXPECT_EQ(fake->preloads, 1);
    co_await run("import json");
    EXPECT_EQ(fake->preloads, 2);
  });
}

TEST_F(SnapshotsTest, ImportsWithASideEffectAreLeftToTheCodeAndNotTriedAgain) {
  config.import_ahead = true;
  serve([&]() -> Task<> {
    fake->side_effect = "it printed something";
    for (int n = 0; n < 2; ++n) {
      const Result result = co_await run("import pandas");
      EXPECT_TRUE(result.ok());
      co_await sleep_for(5min);
    }
    EXPECT_EQ(fake->preloads, 1);
  });
}

}  // namespace
}  // namespace cloche
