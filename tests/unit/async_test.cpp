#include "io/async.h"

#include "base/scope_exit.h"
#include "io/task_group.h"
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

Task<> note_end(std::string& log, char name, Task<> task) {
  const ScopeExit leave([&] { log += name; });
  try {
    co_await std::move(task);
  } catch (...) {
    log += '!';
  }
  log += '+';
}

TEST(Async, ACancellationDestroysTheInnermostTaskFirstAndThrowsNothing) {
  std::string log;
  run_to_end(
      either(note_end(log, 'a', note_end(log, 'b', both(note_end(log, 'c', forever()), forever()))),
             sleep_for(1h)),
      Time::Simulated);
  EXPECT_EQ(log, "cba");
}

TEST(Async, ACancellationWaitsForWorkOnAnotherThread) {
  std::atomic<bool> is_done = false;
  std::string log;
  const auto work = [&] {
    usleep(20'000);
    is_done = true;
  };
  run_to_end(either(note_end(log, 'a', off_thread(work)), sleep_for(1ms)));
  EXPECT_TRUE(is_done);
  EXPECT_EQ(log, "a");
}

TEST(Async, ManyTasksThatNeverWaitDoNotGrowTheStack) {
  int sum = 0;
  const auto one = []() -> Task<int> { co_return 1; };
  const auto add_all = [&]() -> Task<> {
    for (int n = 0; n < 300'000; ++n) sum += co_await one();
  };
  run_to_end(add_all());
  EXPECT_EQ(sum, 300'000);
}

TEST(Async, AReaderAndAWriterWaitOnOneSocketEachForItsOwnEvent) {
  const SocketPair pair = make_socket_pair();
  const std::string plenty(4 * kMiB, 'x');
  std::string answer;
  const auto peer = [&]() -> Task<> {
    for (size_t left = plenty.size(); left > 0;) {
      const std::string bytes = co_await read_next(pair.theirs.get());
      left -= bytes.size();
    }
    co_await write_fully(pair.theirs.get(), "all");
  };
  bool is_written = false;
  run_to_end(both(both(assign(answer, read_next(pair.ours.get())),
                       assign(is_written, write_fully(pair.ours.get(), plenty))),
                  peer()));
  EXPECT_TRUE(is_written);
  EXPECT_EQ(answer, "all");
}

TEST(Async, AnEventOfAClosedDescriptorDoesNotWakeTheNextWithItsNumber) {
  bool has_woken = true;
  const auto reuse = [&]() -> Task<> {
    const Pipe old = make_pipe();
    const Pipe silent = make_pipe();
    const Fd kept_open(dup(old.read.get()));
    co_await within(1ms, until_ready(old.read.get(), POLLIN));
    dup2(silent.read.get(), old.read.get());
    write_all(old.write.get(), "late", "a pipe");
    has_woken = co_await within(1min, until_ready(old.read.get(), POLLIN));
  };
  run_to_end(reuse(), Time::Simulated);
  EXPECT_FALSE(has_woken);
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
