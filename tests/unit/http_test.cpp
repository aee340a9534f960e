#include "http/address.h"
#include "http/message.h"
#include "io/sockets.h"
#include "support.h"

namespace cloche::http {
namespace {

TEST(Address, HasSeveralSpellings) {
  const auto url = [](const char* text) { return Address::parse(text, "it").url(); };
  EXPECT_EQ(url("LocalHost:1"), "http://localhost:1");
  EXPECT_EQ(url("https://[::1]/behind/"), "https://[::1]:443/behind");
  EXPECT_EQ(url("unix:///run/a b"), "unix:/run/a b");
  for (const char* bad : {"", "host", "host:65536", "[::1", "http://a@b", "a:1/\r\nX", "unix:"}) {
    EXPECT_THAT(error_of([&] { url(bad); }), HasSubstr("it is '")) << bad;
  }
}

Task<> trickle(SocketStream& socket, std::string_view bytes, size_t step) {
  for (size_t at = 0; at < bytes.size(); at += step) {
    co_await socket.write(bytes.substr(at, step));
    co_await sleep_for(1us);
  }
}

Task<> read_two(SocketStream& socket, std::vector<std::string>& seen) {
  Reader reader(socket, MessageKind::Request);
  for (int n = 0; n < 2; ++n) {
    const Head head = co_await reader.head();
    seen.push_back(head.target + head.field("x"));
    LineReader lines([&] { return reader.body(); }, 20);
    while (true) {
      seen.push_back(co_await lines.next());
      if (seen.back().empty()) break;
    }
  }
}

TEST(HttpReader, GivesTheSameMessagesWhereverTheyAreSplit) {
  const std::string bytes =
      request_head("POST", "/a", {{"X", "1"}, {"x", "2"}, {"Transfer-Encoding", "chunked"}}) +
      chunk("one\n\r\n\ntw") + chunk("o\n") + chunk("") +
      request_head("POST", "/b", {{"Content-Length", "5"}}) + "three";
  for (size_t step = 1; step <= bytes.size(); ++step) {
    SocketPair pair = make_socket_pair();
    set_nonblocking(pair.ours.get());
    SocketStream near(std::move(pair.ours));
    SocketStream far(std::move(pair.theirs));
    std::vector<std::string> seen;
    run_to_end(both(trickle(far, bytes, step), read_two(near, seen)), Time::Simulated);
    ASSERT_THAT(seen, ElementsAre("/a1, 2", "one", "two", "", "/b", "three", "")) << step;
  }
}

TEST(HttpReader, BoundsHeadersThatComeInPieces) {
  std::string bytes = "GET / HTTP/1.1\r\n";
  for (int n = 0; n < 99; ++n) bytes += cat("X: ", std::string(999, 'x'), "\r\n");
  bytes += "\r\n";
  SocketPair pair = make_socket_pair();
  set_nonblocking(pair.ours.get());
  set_nonblocking(pair.theirs.get());
  SocketStream near(std::move(pair.ours));
  SocketStream far(std::move(pair.theirs));
  std::vector<std::string> seen;
  EXPECT_THAT(
      error_of([&] { run_to_end(either(trickle(far, bytes, 3000), read_two(near, seen))); }),
      HasSubstr("headers are larger"));
}

}  // namespace
}  // namespace cloche::http
