#include "fake_host.h"

namespace cloche {
namespace {

class DispatcherTest : public FakeHost {};

TEST_F(DispatcherTest, ARunThatWaitsTooLongForItsTurnIsRefused) {
  config.service.capacity = 1;
  config.service.max_queue_seconds = 30;
  serve([&]() -> Task<> {
    Result unused;
    std::string said;
    const auto began = Clock::now();
    co_await either(assign(unused, run("wait")), assign(said, error_in(assign(unused, run("1")))));
    EXPECT_THAT(said, HasSubstr("max_queue_seconds"));
    EXPECT_GE(Clock::now() - began, 30s);
  });
}

TEST_F(DispatcherTest, ACancelledRunGivesBackAllThatItHeld) {
  serve([&]() -> Task<> {
    co_await within(1s, run("wait"));
    co_await sleep_for(1s);
    EXPECT_EQ(fake->machines.size(), 0);
    EXPECT_EQ(dispatcher->admission().idle_millicpus(), 4000);
    EXPECT_EQ(dispatcher->admission().spare_memory_mb(), config.service.capacity_memory_mb);
  });
}

TEST_F(DispatcherTest, ASessionCountsAsWhatItUsesAndFollowsItsGrowth) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    const int64_t before = session->sandbox().held().memory_mb;
    fake->used_mb += 200;
    co_await sleep_for(1s);
    EXPECT_LT(before, 128);
    EXPECT_EQ(session->sandbox().held().memory_mb, before + 200);
  });
}

}  // namespace
}  // namespace cloche
