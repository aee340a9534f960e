#include "scheduler/admission.h"

#include <rapidcheck.h>

#include "support.h"

namespace cloche {
namespace {

using Ticket = std::unique_ptr<Admission::Ticket>;
using Demand = Admission::Demand;
constexpr Demand kSmall{{.millicpus = 1000, .memory_mb = 100}};

// It has 1000 MB of memory, and as much of disk.
Admission with_cpus(int64_t cpus, size_t max_queue = 100, bool is_shared = false) {
  return {{.capacity = {cpus * 1000, 1000},
           .free_disk_mb = [] { return 1000; },
           .max_queue = max_queue,
           .is_shared = is_shared},
          [] {}};
}

std::string refusal_of(Admission::Ticket& ticket) {
  return error_of([&] { run_to_end(ticket.wait_for_turn()); });
}

TEST(Admission, TenantsTakeTurnsHoweverManyOneHasQueued) {
  Admission admission = with_cpus(1);
  std::vector<std::pair<char, Ticket>> tickets;
  for (const char name : std::string("aaaabbc")) {
    tickets.emplace_back(name, admission.enqueue({.name = {name}}, kSmall));
  }
  std::string order;
  while (!tickets.empty()) {
    const auto next =
        std::ranges::find_if(tickets, [](auto& t) { return t.second->is_admitted(); });
    ASSERT_NE(next, tickets.end());
    order += next->first;
    tickets.erase(next);
  }
  EXPECT_EQ(order, "abcabaa");
}

TEST(Admission, SmallRunsDoNotPassALargeOne) {
  Admission admission = with_cpus(2);
  Ticket first = admission.enqueue({"a"}, kSmall);
  const Ticket large = admission.enqueue({"b"}, {{.millicpus = 8000, .memory_mb = 100}});
  const Ticket late = admission.enqueue({"a"}, kSmall);
  EXPECT_FALSE(late->is_admitted());
  first.reset();
  EXPECT_TRUE(large->is_admitted());
  EXPECT_FALSE(late->is_admitted());
}

TEST(Admission, AShortRunPassesALargeOneThatMustWaitForALongOneAnyway) {
  Admission admission = with_cpus(2);
  const Ticket slow = admission.enqueue({"a"}, {{1000, 100}, 1h});
  const Ticket large = admission.enqueue({"b"}, {{2000, 100}, 1s});
  EXPECT_FALSE(admission.enqueue({"c"}, {{1000, 100}, 1h})->is_admitted());
  EXPECT_TRUE(admission.enqueue({"c"}, {{1000, 100}, 1min})->is_admitted());
}

TEST(Admission, NothingWaitsForMemoryOrDiskThatASessionKeeps) {
  for (const bool is_of_disk : {false, true}) {
    Admission admission = with_cpus(1);
    const Demand large{{1000, is_of_disk ? 100 : 600, is_of_disk ? 600 : 100}};
    Ticket session = admission.enqueue({"a"}, large);
    const Ticket outgrown = admission.enqueue({"a"}, large);
    Ticket cell = admission.enqueue({"a"}, {{.millicpus = 1000}});
    EXPECT_FALSE(admission.shortage());
    session->keep(large.resources.memory_mb);
    EXPECT_EQ(admission.shortage().value_or(Admission::Shortage{!is_of_disk}).is_of_disk,
              is_of_disk);
    admission.refuse_for_shortage();
    EXPECT_THAT(refusal_of(*outgrown),
                HasSubstr(is_of_disk ? "cache's disk" : "capacity_memory_mb"));
    EXPECT_TRUE(cell->is_admitted());
    session.reset();
    cell.reset();
    EXPECT_TRUE(admission.enqueue({"b"}, large)->is_admitted());
  }
}

TEST(Admission, ASessionCountsAsWhatItUses) {
  Admission admission = with_cpus(1);
  const Ticket session = admission.enqueue({"a"}, {{1000, 900, 900}});
  const Ticket next = admission.enqueue({"b"}, {{1000, 900}});
  session->keep(50);
  EXPECT_TRUE(next->is_admitted());
  session->set_use(300, 200);
  EXPECT_EQ(admission.spare_memory_mb(), -200);
  EXPECT_EQ(admission.promised_disk_mb(), 700);
}

TEST(Admission, OneOfSeveralTenantsStopsAtThreeQuartersAndHoldsNobodyUp) {
  Admission admission = with_cpus(1, 100, true);
  std::vector<Ticket> sessions;
  while (sessions.emplace_back(admission.enqueue({"a"}, kSmall))->is_admitted())
    sessions.back()->keep(100);
  EXPECT_EQ(admission.spare_memory_mb(), 300);
  EXPECT_TRUE(admission.enqueue({"b"}, kSmall)->is_admitted());
  admission.refuse_for_shortage();
  EXPECT_THAT(refusal_of(*sessions.back()), HasSubstr("'a' holds its share"));
  EXPECT_TRUE(admission.enqueue({"a"}, {kSmall.resources, 1s, true})->is_admitted());
  admission.add_stored({"a"}, 600);
  EXPECT_EQ(admission.disk_for({"a"}), 600);
  EXPECT_EQ(admission.disk_for({"b"}), 750);
}

TEST(Admission, ASleepingRunLendsItsCpuAndIsFirstOfItsTenantToGetOneBack) {
  Admission admission = with_cpus(1);
  const Ticket sleeper = admission.enqueue({"a"}, kSmall);
  Ticket second = admission.enqueue({"a"}, kSmall);
  const Ticket third = admission.enqueue({"a"}, kSmall);
  sleeper->set_asleep(true);
  EXPECT_TRUE(second->has_cpu());
  sleeper->set_asleep(false);
  EXPECT_TRUE(sleeper->is_admitted() && !sleeper->has_cpu());
  EXPECT_EQ(admission.running(), 2);
  second.reset();
  EXPECT_TRUE(sleeper->has_cpu());
  EXPECT_FALSE(third->is_admitted());
}

TEST(Admission, ATenantWithAllCpusLosesOneToATenantWithNoneAndNoMore) {
  Admission admission = with_cpus(2);
  std::vector<Ticket> runs;
  for (const char* name : {"a", "a", "b", "b"}) {
    runs.push_back(admission.enqueue({name}, kSmall));
    runs.back()->is_preemptible = true;
  }
  run_to_end(sleep_for(301ms));
  for (int round = 0; round < 3; ++round) admission.rebalance();
  std::string holders;
  for (const Ticket& run : runs) holders += run->has_cpu() ? 'y' : 'n';
  EXPECT_EQ(holders, "ynyn");
}

TEST(Admission, MemoryIsHeldUntilTheTeardownEnds) {
  Admission admission = with_cpus(2);
  Ticket first = admission.enqueue({"a"}, {{.millicpus = 1000, .memory_mb = 950}});
  const Ticket second = admission.enqueue({"a"}, kSmall);
  first->release_cpu();
  EXPECT_FALSE(second->is_admitted());
  first.reset();
  EXPECT_TRUE(second->is_admitted());
}

TEST(Admission, EachQuotaIsNamedAndARefusalCostsNothing) {
  Admission admission = with_cpus(4);
  const Tenant tenant{"a", {.max_running = 1, .max_waiting = 1, .runs_per_minute = 3}};
  const auto one_more = [&] { admission.enqueue(tenant, kSmall); };
  const Ticket running = admission.enqueue(tenant, kSmall);
  Ticket waiting = admission.enqueue(tenant, kSmall);
  EXPECT_THAT(error_of(one_more), HasSubstr("max_waiting"));
  waiting.reset();
  one_more();
  EXPECT_THAT(error_of(one_more), HasSubstr("(runs_per_minute); try again in 20 s"));
}

TEST(Admission, NeverPromisesMoreThanItHasAndAlwaysMakesProgress) {
  EXPECT_TRUE(rc::check([](const std::vector<std::array<uint8_t, 3>>& steps) {
    Admission admission = with_cpus(3, 4);
    std::vector<std::pair<Resources, Ticket>> held;
    for (const auto& [who, cpu, memory] : steps) {
      const Resources demand{250 + (cpu * 10), 1 + (memory * 3)};
      if (who % 3 == 0 && !held.empty()) {
        held.erase(held.begin() + static_cast<ptrdiff_t>(cpu % held.size()));
      } else {
        error_of([&] { held.emplace_back(demand, admission.enqueue({cat(who % 4)}, {demand})); });
      }
      Resources used;
      for (const auto& [share, ticket] : held) {
        if (ticket->is_admitted())
          used = {used.millicpus + share.millicpus, used.memory_mb + share.memory_mb};
      }
      RC_ASSERT(used.memory_mb <= 1000);
      RC_ASSERT(admission.idle_millicpus() == 3000 - used.millicpus);
      RC_ASSERT(used.millicpus <= 3000);
      RC_ASSERT(admission.queued() <= (admission.running() > 0 ? 4U : 0U));
    }
  }));
}

TEST(Admission, WorkThatHoldsTheCpusGetsItsMemoryBeforeThoseWhoWaitForThem) {
  Admission admission = with_cpus(1);
  const Tenant tenant{"a", {.max_running = 1}};
  const Ticket cell = admission.enqueue(tenant, kSmall);
  const Ticket waiting = admission.enqueue(tenant, kSmall);
  EXPECT_TRUE(admission.enqueue(tenant, {{.memory_mb = 500}})->is_admitted());
  cell->wait_for_tool();
  EXPECT_TRUE(waiting->has_cpu());
}

TEST(Admission, ARunThatWaitsOnlyForWhatSessionsAndRunsHoldTogetherIsAShortageThatPasses) {
  Admission admission = with_cpus(2);
  const Ticket session = admission.enqueue({"a"}, kSmall);
  session->keep(400);
  const Ticket first = admission.enqueue({"a"}, {{1000, 400}});
  const Ticket second = admission.enqueue({"a"}, {{1000, 400}});
  const auto shortage = admission.shortage().value_or(Admission::Shortage{.is_lasting = true});
  EXPECT_FALSE(shortage.is_lasting);
  EXPECT_EQ(shortage.missing_mb, 200);
}

}  // namespace
}  // namespace cloche
