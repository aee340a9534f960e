#include "backend/qemu/qmp.h"

#include "support.h"

namespace cloche::backend::qemu {
namespace {

TEST(Qmp, ARefusalIsAnAnswerToo) {
  SocketPair line = make_socket_pair();
  Qmp monitor(std::move(line.ours));
  monitor.send("migrate");
  monitor.send("query-status");
  const std::string_view replies = R"({"return": {}}
{"error": {"desc": "not now"}}
{"event": "STOP"}
{"return": {"status": "paused"}}
)";
  write_all(line.theirs.get(), replies, "a socket");
  line.theirs.close();  // A wait for one answer too many fails, and does not hang.

  boost::json::object answer;
  const auto await_answer = [&] { run_to_end(assign(answer, monitor.answer())); };
  EXPECT_THAT(error_of(await_answer), HasSubstr("not now"));
  await_answer();
  EXPECT_EQ(answer["status"], "paused");
}

}  // namespace
}  // namespace cloche::backend::qemu
