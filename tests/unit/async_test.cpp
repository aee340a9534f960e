#include "base/async.h"

#include "base/task_group.h"
#include "support.h"

namespace cloche {
namespace {

Task<> fail_soon() {
  co_await sleep_for(1ms);
  fail(Fault::HostFailure, "the first cause");
}

Task<> hold(std::shared_ptr<int> resource, Latch& never) {
  co_await never.wait();
  *resource = 1;
}

TEST(Async, AFailureCancelsItsSiblingAndIsTheErrorThatComesOut) {
  for (const auto combine : {both, either}) {
    const auto resource = std::make_shared<int>();
    Latch never;
    auto nested = both(hold(resource, never), forever());
    EXPECT_EQ(error_of([&] { run_to_end(combine(std::move(nested), fail_soon())); }),
              "the first cause");
    EXPECT_EQ(resource.use_count(), 1);
    EXPECT_EQ(*resource, 0);
  }
}

Task<> set_soon(Latch& latch) {
  co_await sleep_for(5ms);
  latch.set();
}

TEST(Async, CleanUpOutlastsACancellation) {
  Latch done;
  EXPECT_EQ(
      error_of([&] { run_to_end(both(followed_by(forever(), set_soon(done)), fail_soon())); }),
      "the first cause");
  EXPECT_TRUE(done.is_set());
}

TEST(Async, AShieldedTaskEndsBeforeItsCancelledCaller) {
  Latch done;
  EXPECT_EQ(error_of([&] { run_to_end(both(shielded(set_soon(done)), fail_soon())); }),
            "the first cause");
  EXPECT_TRUE(done.is_set());
}

TEST(Async, AGroupEndsAllOfItsTasksBeforeItEnds) {
  for (const bool from_inside : {true, false}) {
    const auto resource = std::make_shared<int>();
    Latch never;
    TaskGroup group;
    group.start(sleep_for(0s));
    for (int n = 0; n < 3; ++n) group.start(hold(resource, never));
    if (from_inside) group.start(fail_soon());
    EXPECT_EQ(
        error_of([&] { run_to_end(both(group.run(), from_inside ? forever() : fail_soon())); }),
        "the first cause");
    EXPECT_EQ(resource.use_count(), 1);
    EXPECT_EQ(group.size(), 0);
  }
}

TEST(Async, ADeadlineLosesNoInputAndLeavesTheDescriptorBlocking) {
  const Pipe pipe = make_pipe();
  std::optional<std::string> bytes;
  run_to_end(assign(bytes, within(1ms, read_next(pipe.read.get()))));
  EXPECT_EQ(bytes, std::nullopt);
  write_all(pipe.write.get(), "late", "a pipe");
  run_to_end(assign(bytes, within(1min, read_next(pipe.read.get()))));
  EXPECT_EQ(bytes, "late");
  EXPECT_EQ(fcntl(pipe.read.get(), F_GETFL) & O_NONBLOCK, 0);
}

TEST(Async, AFullPipeDoesNotBlockTheLoop) {
  const Pipe pipe = make_pipe();
  const std::string plenty(4 * kMiB, 'x');
  std::optional<bool> written;
  run_to_end(assign(written, within(5ms, write_fully(pipe.write.get(), plenty))));
  EXPECT_EQ(written, std::nullopt);
}

TEST(Async, AWaitNeedsNoSpareDescriptor) {
  const Pipe pipe = make_pipe();
  const auto write_late = [&]() -> Task<> {
    co_await sleep_for(20ms);
    write_all(pipe.write.get(), "late", "a pipe");
  };
  std::string bytes;
  const auto starve = [&]() -> Task<> {
    co_await sleep_for(1ms);  // The loop has its own descriptors from then on.
    const NoSpareDescriptors meanwhile;
    co_await both(assign(bytes, read_next(pipe.read.get())), write_late());
  };
  run_to_end(starve());
  EXPECT_EQ(bytes, "late");
}

TEST(Async, WorkOnAnotherThreadPassesItsErrorBack) {
  EXPECT_EQ(error_of([] { run_to_end(off_thread([] { fail(Fault::HostFailure, "there"); })); }),
            "there");
}

TEST(Async, WorkOnAnotherThreadNeedsNoSpareDescriptor) {
  bool is_done = false;
  const auto starve = [&]() -> Task<> {
    co_await sleep_for(1ms);
    const NoSpareDescriptors meanwhile;
    co_await off_thread([&] { is_done = true; });
  };
  run_to_end(starve());
  EXPECT_TRUE(is_done);
}

TEST(Async, AGroupThatReportsFailuresOutlivesThem) {
  std::string reported;
  TaskGroup group([&](std::string_view line) { return reported = line, true; });
  Latch sibling_ended;
  group.start(fail_soon());
  group.start(set_soon(sibling_ended));
  run_to_end(either(group.run(), group.until_fewer_than(1)));
  EXPECT_TRUE(sibling_ended.is_set());
  EXPECT_THAT(reported, HasSubstr("the first cause"));
}

}  // namespace
}  // namespace cloche
