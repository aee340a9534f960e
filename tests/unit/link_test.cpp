#include "wire/link.h"

#include "support.h"

namespace cloche::wire {
namespace {

Task<int> answer_after(Duration time) {
  co_await sleep_for(time);
  co_return 42;
}

TEST(Link, TimeAtRestCountsAgainstNoDeadline) {
  const SocketPair channel = make_socket_pair();
  Link link(-1);
  Job job(link, Unpack());
  std::optional<int> answer;
  run_to_end(assign(answer, job.within(1ms, answer_after(30ms))));
  EXPECT_EQ(answer, 42);

  link.attach(channel.ours.get());
  run_to_end(assign(answer, job.within(1ms, answer_after(1h))));
  EXPECT_EQ(answer, std::nullopt);
}

}  // namespace
}  // namespace cloche::wire
