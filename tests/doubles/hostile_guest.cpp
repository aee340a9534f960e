// Stands in for the agent as a guest that has been taken over. It behaves until it gets code, and
// then does the misdeed that the code names.
#include <poll.h>
#include <sys/reboot.h>
#include <unistd.h>

#include <map>
#include <random>

#include "base/codec.h"
#include "guest/platform/boot.h"
#include "wire/archive.h"
#include "wire/mux.h"

namespace cloche::wire {
namespace {

class Villain {
 public:
  explicit Villain(Fd channel) : channel_(std::move(channel)) { fcntl(channel_.get(), F_SETFL, 0); }

  [[noreturn]] void serve() {
    while (true) {
      const Order order = next_order();
      if (const auto* run = std::get_if<Run>(&order)) {
        job_ = run->job;
        misbehave(run->code);
      } else {
        say(Done{});
      }
    }
  }

 private:
  // Frames are read by hand, because a Mux would object to much of what follows.
  Order next_order() {
    while (true) {
      const auto header = decode<FrameHeader>(read_exactly(FrameHeader::kSize));
      const std::string payload = read_exactly(header.size);
      if (header.kind == FrameKind::Message) return decode<Order>(payload);
    }
  }
  void await_credit() {
    for (size_t credit = 0; credit < kWindow / 2;) {
      const auto header = decode<FrameHeader>(read_exactly(FrameHeader::kSize));
      const std::string payload = read_exactly(header.size);
      if (header.kind == FrameKind::Credit) credit += decode<uint32_t>(payload);
    }
  }
  std::string read_exactly(size_t size) {
    std::string bytes;
    while (bytes.size() < size) bytes += read_all(channel_.get(), size - bytes.size());
    return bytes;
  }
  void raw(std::string_view bytes) { write_all(channel_.get(), bytes, "to the host"); }
  void frame(FrameKind kind, StreamId stream, const std::string& payload = "") {
    raw(encode(FrameHeader{static_cast<uint32_t>(payload.size()), stream, kind}) + payload);
  }
  void frame(FrameKind kind, Stdio stdio, const std::string& payload = "") {
    frame(kind, stream_of(job_, stdio), payload);
  }
  void say(const Reply& reply) { frame(FrameKind::Message, job_, encode(reply)); }
  void end_job() {
    say(Exited{});
    for (const Stdio stdio : kOutputs) frame(FrameKind::End, stdio);
  }
  static void endlessly(const std::function<void()>& deed) {
    while (true) deed();
  }

  // Ends the run well, and then answers the download with this entry.
  void offer(const Entry& entry, const std::string& content) {
    end_job();
    say(Report{});
    job_ = std::get<Pack>(next_order()).job;
    frame(FrameKind::Data, Stdio::Out, encode(encode(entry)) + content);
    end_job();
  }

  void misbehave(const std::string& name) {
    const std::string chunk(32 * kKiB, 'x');
    std::mt19937 random(1);
    const std::map<std::string, std::function<void()>> misdeeds = {
        {"noise", [&] { endlessly([&] { raw(encode(random())); }); }},
        {"huge frame", [&] { raw(encode(FrameHeader{.size = UINT32_MAX}) + chunk); }},
        {"huge list", [&] { frame(FrameKind::Message, StreamId{0}, "\4\xff\xff\xff\xff"); }},
        {"unknown stream", [&] { frame(FrameKind::Data, StreamId{999}, "x"); }},
        {"data flood", [&] { endlessly([&] { frame(FrameKind::Data, Stdio::Out, chunk); }); }},
        {"empty frames", [&] { endlessly([&] { frame(FrameKind::Data, Stdio::Out); }); }},
        {"message flood", [&] { endlessly([&] { say(Done{}); }); }},
        {"false credit", [&] { frame(FrameKind::Credit, Stdio::In, encode(UINT32_MAX)); }},
        {"escape codes", [&] { say(Failed{"\x1b[2J\nsecond line"}); }},
        {"early report", [&] { say(Report{}); }},
        {"second end", [&] { end_job(), say(Exited{}); }},
        {"other job", [&] { frame(FrameKind::Message, job_ + 7, encode(Reply(Exited{}))); }},
        {"data after end",
         [&] { frame(FrameKind::End, Stdio::Out), frame(FrameKind::Data, Stdio::Out, "x"); }},
        {"reboot", [&] { reboot(RB_AUTOBOOT); }},
        {"silence", [&] { poll(nullptr, 0, -1); }},
        {"silent download", [&] { end_job(), say(Report{}), poll(nullptr, 0, -1); }},
        {"late flood",
         [&] {
           say(Exited{});
           endlessly([&] {
             for (size_t sent = 0; sent < kWindow / 2; sent += chunk.size())
               frame(FrameKind::Data, Stdio::Out, chunk);
             await_credit();
           });
         }},
        {"no end", [&] { say(Exited{}); }},
        {"climbing name", [&] { offer({.name = "wanted/../../escaped", .size = 1}, "x"); }},
        {"absolute name", [&] { offer({.name = "/escaped", .size = 1}, "x"); }},
        {"other name", [&] { offer({.name = ".bashrc", .size = 1}, "x"); }},
        {"half a file", [&] { offer({.name = "wanted", .size = 100}, "x"); }},
    };
    say(Started{});
    misdeeds.at(name)();
  }

  Fd channel_;
  JobId job_ = 0;
};

}  // namespace
}  // namespace cloche::wire

int main() {  // NOLINT(bugprone-exception-escape): the guest's death is the report.
  cloche::guest::boot();
  cloche::wire::Villain(cloche::guest::open_virtio_port()).serve();
}
