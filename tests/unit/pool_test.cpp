#include "fake_host.h"

namespace cloche {
namespace {

class PoolTest : public FakeHost {};

TEST_F(PoolTest, ServesFromThePoolAndRefills) {
  config.service.pool = 2;
  serve([&]() -> Task<> {
    EXPECT_EQ(fake->machines.size(), 2);
    const Result result = co_await run("1");
    EXPECT_EQ(result.start, Start::Pool);
    EXPECT_EQ(result.out.bytes(), "1");
    co_await sleep_for(2s);
    EXPECT_EQ(dispatcher->pool().levels().at(0).ready, 2);
    EXPECT_EQ(fake->machines.size(), 2);
  });
}

TEST_F(PoolTest, ItsDefaultSizeFollowsTheCpus) {
  config.service.pool = Config::Service().pool;
  config.service.capacity = 5;
  serve([&]() -> Task<> {
    EXPECT_EQ(fake->machines.size(), 5);
    co_return;
  });
}

TEST_F(PoolTest, ItsDefaultSizeIsNeverBelowTwo) {
  config.service.pool = Config::Service().pool;
  config.service.capacity = 1;
  serve([&]() -> Task<> {
    EXPECT_EQ(fake->machines.size(), 2);
    co_return;
  });
}

TEST_F(PoolTest, ABucketForAnotherSpecComesWithItsFirstUseAndGoesWhenUnused) {
  config.service.pool = 1;
  serve([&]() -> Task<> {
    const SandboxSpec larger{.memory_mb = 1024};
    const Result first = co_await run("1", larger);
    co_await sleep_for(2s);
    const Result second = co_await run("1", larger);
    EXPECT_EQ(first.start, Start::Boot);
    EXPECT_EQ(second.start, Start::Pool);
    co_await sleep_for(11min);
    EXPECT_EQ(dispatcher->pool().levels().size(), 1);
    EXPECT_EQ(fake->machines.size(), 1);
  });
}

TEST_F(PoolTest, GrowsInABurstWithinItsBoundAndShrinksAgain) {
  config.service.pool = 1;
  config.service.pool_extra = 2;
  serve([&]() -> Task<> {
    Result unused;
    for (int round = 0; round < 3; ++round) {
      Task<> burst = sleep_for(2s);
      for (int n = 0; n < 4; ++n) burst = both(std::move(burst), assign(unused, run("1")));
      co_await std::move(burst);
    }
    EXPECT_EQ(fake->machines.size(), 3);
    co_await sleep_for((config.service.pool_extra_seconds + 5) * 1s);
    EXPECT_EQ(fake->machines.size(), 1);
  });
}

TEST_F(PoolTest, NeverHandsOutASandboxThatHasDied) {
  config.service.pool = 2;
  serve([&]() -> Task<> {
    fake->kill_all();
    const Result result = co_await run("1");
    EXPECT_EQ(result.start, Start::Snapshot);
    EXPECT_TRUE(result.ok());
  });
}

TEST_F(PoolTest, BacksOffWhileRefillsFailAndThenRecovers) {
  config.service.pool = 1;
  serve([&]() -> Task<> {
    co_await run("1");
    fake->failing_restores = 1000;
    co_await sleep_for(1min);
    EXPECT_TRUE(dispatcher->pool().levels().at(0).problem);
    EXPECT_GT(fake->failing_restores, 980);
    fake->failing_restores = 0;
    co_await sleep_for(2min);
    EXPECT_FALSE(dispatcher->pool().levels().at(0).problem);
    EXPECT_EQ(fake->machines.size(), 1);
  });
}

TEST_F(PoolTest, ARefillWaitsWhileRunsHoldAllCpus) {
  config.service.pool = 1;
  config.service.capacity = 1;
  serve([&]() -> Task<> {
    const int before = fake->restores;
    co_await within(1min, run("wait"));
    EXPECT_EQ(fake->restores, before);
    co_await sleep_for(2s);
    EXPECT_EQ(fake->restores, before + 1);
  });
}

}  // namespace
}  // namespace cloche
