#include "engine/admission.h"

#include <rapidcheck.h>

#include "support.h"

namespace cloche {
namespace {

using Ticket = std::unique_ptr<Admission::Ticket>;
constexpr Resources kSmall{.millicpus = 1000, .memory_mb = 100};

Admission with_cpus(int64_t cpus, size_t max_queue = 100) {
  return {{.capacity = {cpus * 1000, 1000}, .max_queue = max_queue}, [] {}};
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
  const Ticket large = admission.enqueue({"b"}, {.millicpus = 8000, .memory_mb = 100});
  const Ticket late = admission.enqueue({"a"}, kSmall);
  EXPECT_FALSE(late->is_admitted());
  first.reset();
  EXPECT_TRUE(large->is_admitted());
  EXPECT_FALSE(late->is_admitted());
}

TEST(Admission, AShortRunPassesALargeOneThatMustWaitForALongOneAnyway) {
  Admission admission = with_cpus(2);
  const Ticket slow = admission.enqueue({"a"}, {1000, 100, 1h});
  const Ticket large = admission.enqueue({"b"}, {2000, 100, 1s});
  EXPECT_FALSE(admission.enqueue({"c"}, {1000, 100, 1h})->is_admitted());
  EXPECT_TRUE(admission.enqueue({"c"}, {1000, 100, 1min})->is_admitted());
}

TEST(Admission, NothingWaitsForMemoryThatASessionKeeps) {
  Admission admission = with_cpus(1);
  constexpr Resources kLarge{.millicpus = 1000, .memory_mb = 600};
  Ticket session = admission.enqueue({"a"}, kLarge);
  const Ticket outgrown = admission.enqueue({"a"}, kLarge);
  Ticket cell = admission.enqueue({"a"}, {.millicpus = 1000});
  session->keep_memory();
  EXPECT_TRUE(cell->is_admitted());
  EXPECT_EQ(admission.queued(), 0);
  EXPECT_THROW((void)admission.enqueue({"b"}, kLarge), Error);
  session.reset();
  cell.reset();
  EXPECT_TRUE(admission.enqueue({"b"}, kLarge)->is_admitted());
}

TEST(Admission, MemoryIsHeldUntilTheTeardownEnds) {
  Admission admission = with_cpus(2);
  Ticket first = admission.enqueue({"a"}, {.millicpus = 1000, .memory_mb = 950});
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
        error_of([&] { held.emplace_back(demand, admission.enqueue({cat(who % 4)}, demand)); });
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

}  // namespace
}  // namespace cloche
