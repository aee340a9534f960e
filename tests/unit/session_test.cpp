#include "fake_host.h"
#include "sandbox/transfer.h"

namespace cloche {
namespace {

using Phase = SessionState::Phase;

class SessionTest : public FakeHost {};

TEST_F(SessionTest, APauseFreesTheMachineAndTheNextCellResumesIt) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    co_await cell(*session, "a");
    std::vector<Phase> phases;
    const auto watch = [&]() -> Task<> {
      co_await sleep_for(50ms);
      phases.push_back(session->state().phase());
    };
    co_await both(session->pauser().pause(), watch());
    co_await watch();
    EXPECT_EQ(fake->machines.size(), 0);
    EXPECT_EQ(dispatcher->admission().spare_memory_mb(), config.service.capacity_memory_mb);
    std::string output;
    co_await both(assign(output, cell(*session, "b")), watch());
    co_await watch();
    session->end("it was closed");
    co_await watch();
    EXPECT_EQ(output, "ab");
    EXPECT_THAT(phases, ElementsAre(Phase::Saving, Phase::Paused, Phase::Saving, Phase::Running,
                                    Phase::Ended));
  });
}

TEST_F(SessionTest, ARollbackTakesBackTheGuestAndTheHistory) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    co_await cell(*session, "a");
    const SharedCheckpoint checkpoint = co_await session->checkpoint(true);
    co_await cell(*session, "b");
    co_await session->roll_back(checkpoint);
    EXPECT_EQ(session->history().count(), 1);
    const std::string output = co_await cell(*session, "c");
    EXPECT_EQ(output, "ac");
    EXPECT_EQ(fake->machines.size(), 1);
  });
}

TEST_F(SessionTest, ACellThatMeetsALimitIsUndoneIfTheSessionAsksForThat) {
  serve([&]() -> Task<> {
    SessionOptions options = kLasting;
    options.rolls_back = true;
    const auto session = co_await open_session(options);
    co_await cell(*session, "a");
    co_await cell(*session, "overrun");
    EXPECT_EQ(session->history().count(), 2);
    EXPECT_EQ(session->history().entries().back().state, InterpreterState::RolledBack);
    const std::string output = co_await cell(*session, "b");
    EXPECT_EQ(output, "ab");
  });
}

TEST_F(SessionTest, ACallerWhoGivesUpLeavesNoHalfTransition) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    const bool was_quick = co_await within(10ms, session->pauser().pause());
    EXPECT_FALSE(was_quick);
    EXPECT_EQ(session->state().phase(), Phase::Paused);
    const std::string output = co_await cell(*session, "a");
    EXPECT_EQ(output, "a");
  });
}

TEST_F(SessionTest, AFailedSaveOrRestoreLeavesTheSessionAsItWas) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    co_await cell(*session, "a");
    fake->fails_to_save = true;
    std::string said = co_await error_in(session->pauser().pause());
    EXPECT_EQ(said, "it could not be saved");
    EXPECT_EQ(session->state().phase(), Phase::Running);
    fake->fails_to_save = false;
    co_await session->pauser().pause();
    fake->failing_restores = 1;
    said = co_await cell(*session, "b");
    EXPECT_EQ(said, "it could not be restored");
    EXPECT_EQ(session->state().phase(), Phase::Paused);
    said = co_await cell(*session, "c");
    EXPECT_EQ(said, "ac");
  });
}

TEST_F(SessionTest, CellsRunInOrderAndAnInterruptEndsOnlyTheFirst) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    std::string first;
    std::string second;
    const auto interrupt = [&]() -> Task<> {
      co_await sleep_for(1s);
      EXPECT_EQ(second, "");
      EXPECT_TRUE(session->sandbox().interrupt());
    };
    co_await both(both(assign(first, cell(*session, "wait")), assign(second, cell(*session, "b"))),
                  interrupt());
    EXPECT_EQ(session->history().entries().at(0).status, Status::Cancelled);
    EXPECT_EQ(second, "waitb");
  });
}

TEST_F(SessionTest, AGuestThatDiesEndsItsSessionAndNoOther) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    const auto other = co_await open_session();
    std::string said = co_await cell(*session, "crash");
    EXPECT_THAT(said, HasSubstr("the sandbox stopped unexpectedly"));
    co_await session->until_gone();
    said = co_await cell(*other, "a");
    EXPECT_EQ(said, "a");
    EXPECT_EQ(fake->machines.size(), 1);
  });
}

TEST_F(SessionTest, AMoveMayTakeAnyTimeUnlessTheGuestStalls) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    const wire::ActOnPath move{.action = wire::PathAction::Move};
    std::string outcome;
    std::string said;
    const auto stall_later = [&]() -> Task<> {
      co_await sleep_for(10min);
      EXPECT_EQ(said, "");
      fake->is_stalled = true;
    };
    Task<> moving = assign(outcome, act_on_path(session->sandbox().link(), move));
    co_await both(assign(said, error_in(session->sandbox().use(std::move(moving)))), stall_later());
    EXPECT_THAT(said, HasSubstr("stalled"));
  });
}

TEST_F(SessionTest, ASessionThatEndsWhileItIsSavedLeavesNothing) {
  serve([&]() -> Task<> {
    const auto session = co_await open_session();
    const auto close = [&]() -> Task<> {
      co_await sleep_for(50ms);
      session->end("it was closed");
    };
    std::string said;
    co_await both(assign(said, error_in(session->pauser().pause())), close());
    EXPECT_THAT(said, HasSubstr("it was closed"));
    co_await session->until_gone();
    EXPECT_EQ(fake->machines.size(), 0);
    EXPECT_EQ(dispatcher->admission().spare_memory_mb(), config.service.capacity_memory_mb);
  });
}

TEST_F(SessionTest, ACallersPauseStopsTheIdleTimeButNotTheLifetime) {
  serve([&]() -> Task<> {
    const SessionOptions options{.idle_timeout = 10, .max_lifetime = 60};
    const auto idle = co_await open_session(options);
    const auto paused = co_await open_session(options);
    co_await paused->pauser().pause();
    co_await sleep_for(30s);
    EXPECT_THAT(idle->state().cause_of_end(), HasSubstr("idle_timeout"));
    EXPECT_EQ(paused->state().phase(), Phase::Paused);
    co_await sleep_for(31s);
    EXPECT_THAT(paused->state().cause_of_end(), HasSubstr("max_lifetime"));
  });
}

TEST_F(SessionTest, AnIdleSessionIsPausedForARunButABusyOneIsNot) {
  config.service.capacity_memory_mb = 750;
  serve([&]() -> Task<> {
    const auto session = co_await open_session(kLasting, "b");
    fake->has_processes = true;
    Result result;
    const std::string said = co_await error_in(assign(result, run("1")));
    EXPECT_THAT(said, HasSubstr("capacity_memory_mb"));
    EXPECT_EQ(session->state().phase(), Phase::Running);
    fake->has_processes = false;
    co_await sleep_for(10s);
    result = co_await run("1");
    EXPECT_TRUE(result.ok());
    EXPECT_EQ(session->state().phase(), Phase::Paused);
  });
}

TEST_F(SessionTest, ForksDivergeFromTheirParent) {
  serve([&]() -> Task<> {
    const auto parent = co_await open_session();
    co_await cell(*parent, "a");
    const auto forks = co_await sessions->fork(*parent, 2, nullptr, false);
    const std::string first = co_await cell(*forks.at(0), "b");
    const std::string second = co_await cell(*forks.at(1), "c");
    const std::string own = co_await cell(*parent, "d");
    EXPECT_EQ(cat(first, ' ', second, ' ', own), "ab ac ad");
  });
}

}  // namespace
}  // namespace cloche
