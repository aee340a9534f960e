// Bytes that the code, or a guest that it has taken over, can choose.
#include "base/codec.h"
#include "guest/net/dns.h"
#include "guest/net/packet.h"
#include "net/client_hello.h"
#include "net/inspector.h"
#include "peers.h"
#include "targets.h"
#include "wire/archive.h"
#include "wire/mux.h"

namespace cloche::fuzz {
namespace {

using namespace std::string_literals;

void check_frames(std::string_view input) {
  wire::Mux mux(wire::kLargestGuestMessage);
  mux.open_sender(0);
  mux.send(0, std::string(100, 'x'));
  mux.open_receiver(1);
  size_t received = 0;
  in_pieces(input, [&](std::string_view piece) {
    mux.feed(piece);
    while (const auto message = mux.next_message()) {
      const std::string again = encode(decode<wire::GuestMessage>(message->payload));
      ensure(again.size() == message->payload.size(), "a message has no spare bytes");
    }
    received += mux.peek(1).size();
    mux.consume(1, mux.peek(1).size());
  });
  ensure(received <= input.size() && mux.open_streams() == 2, "the peer makes nothing up");
}

std::string frame(wire::FrameKind kind, wire::StreamId stream, const std::string& payload = "") {
  return encode(wire::FrameHeader{static_cast<uint32_t>(payload.size()), stream, kind}) + payload;
}

std::vector<std::string> frame_seeds() {
  using enum wire::FrameKind;
  const auto say = [](const wire::GuestMessage& reply) { return frame(Message, 1, encode(reply)); };
  return {say(wire::Started()) + frame(Data, 1, "out") + frame(End, 1) + say(wire::Exited()),
          frame(Credit, 0, encode(uint32_t{9})) + frame(Close, 0) +
              say(wire::EgressRequest{"a.test", 80}),
          say(wire::Report{.changed_files = {{"a", 1}}})};
}

class StrictVisitor : public wire::ArchiveVisitor {
  void begin(const wire::Entry& entry) override {
    const fs::path path = fs::path("/target") / entry.name;
    ensure(path == path.lexically_normal() && path.native().starts_with("/target/") &&
               entry.name.find('\0') == std::string::npos,
           "a name stays beneath the target");
    left_ = entry.size;
  }
  void content(std::string_view bytes) override { left_ -= bytes.size(); }
  void end() override { ensure(left_ == 0, "a file has the size that it declared"); }

  uint64_t left_ = 0;
};

void check_archive(std::string_view input) {
  StrictVisitor visitor;
  wire::ArchiveReader reader(visitor);
  in_pieces(input, [&](std::string_view piece) { reader.feed(piece); });
}

// The agent reads both kinds from the code.
void check_packets(std::string_view input) {
  if (const auto query = guest::Query::parse(input)) {
    ensure(input.starts_with(query->packet), "the question is repeated as it came");
    for (const auto& reply : {query->answer(1), query->answer({}), query->no_such_name()}) {
      ensure(reply.starts_with(input.substr(0, 2)), "a reply has its question's id");
      ensure(!guest::Query::parse(reply), "a reply is never answered");
    }
  }
  const auto packet = guest::Packet::parse(input.substr(0, UINT16_MAX));
  if (!packet) return;
  const auto again = guest::Packet::parse(packet->bytes());
  ensure(again && again->destination == packet->destination &&
             again->payload.size() == packet->payload.size(),
         "a packet that is sent on has the same destination and size");
  const auto refusal = guest::Packet::parse(packet->refusal().bytes());
  ensure(refusal && refusal->destination == packet->source, "a refusal goes back to the sender");
}

void check_server_name(std::string_view input) {
  const std::string ours = net::server_name_in(input).value_or("");
  if (ours.empty()) return;
  const std::string theirs = name_seen_by_server(input);
  ensure(theirs.empty() || theirs == ours, "a server sees the name that was checked");
}

void check_host(std::string_view input) {
  net::Inspector inspector([](std::string_view host) { return host == "good" ? "" : "denied"; });
  std::string passed;
  in_pieces(input, [&](std::string_view piece) { passed += inspector.pass(piece); });
  ensure(input.starts_with(passed), "bytes pass unchanged");
  for (const auto& host : hosts_seen_by_server(passed))
    ensure(host == "good" || host.starts_with("good:"), "a server sees only an allowed Host");
}

}  // namespace

std::vector<Target> from_guests() {
  const std::string put = "PUT / HTTP/1.1\r\nHost: good:80\r\n";
  const std::string bad = "GET / HTTP/1.1\r\nHost: evil\r\n\r\n";
  return {
      {"frames", check_frames, frame_seeds()},
      {"archive",
       check_archive,
       {encode(encode(wire::Entry{.name = "a/.b/..c", .size = 2})) + "hi"}},
      {"packets",
       check_packets,
       {"id\1\0\0\1\0\0\0\0\0\0\3www\2io\0\0\1\0\1"s,
        "\x45\0\0\x28\0\0\0\0\x40\6\0\0\x7f\0\0\1\x7f\0\0\2"
        "\x80\0\0\x50\0\0\0\1\0\0\0\0\x50\2\1\0\0\0\0\0"s}},
      {"server-name", check_server_name, {hello_to("example.com")}},
      {"host",
       check_host,
       {put + "Content-Length: 30\r\n\r\n" + bad + bad,
        put + "Transfer-Encoding: chunked\r\n\r\n1e;x\r\n" + bad + "\r\n0\r\nA: b\r\n\r\n" + bad}},
  };
}

}  // namespace cloche::fuzz
