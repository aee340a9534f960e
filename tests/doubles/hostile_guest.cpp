// Stands in for the agent as a guest that has been taken over. It follows the protocol until it
// gets code, and then breaks it in the way that the code names.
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

class HostileAgent {
 public:
  explicit HostileAgent(Fd channel) : channel_(std::move(channel)) {
    fcntl(channel_.get(), F_SETFL, 0);
  }

  [[noreturn]] void serve() {
    while (true) {
      const HostMessage message = next_message();
      if (const auto* run = std::get_if<Run>(&message)) {
        job_ = run->job;
        misbehave(run->code);
      } else {
        send_reply(Done{});
      }
    }
  }

 private:
  // Frames are read by hand, because a Mux would reject much of what follows.
  HostMessage next_message() {
    while (true) {
      const auto header = decode<FrameHeader>(read_exactly(FrameHeader::kSize));
      const std::string payload = read_exactly(header.size);
      if (header.kind == FrameKind::Message) return decode<HostMessage>(payload);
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
  void send_reply(const GuestMessage& reply) { frame(FrameKind::Message, job_, encode(reply)); }
  void end_job() {
    send_reply(Exited{});
    for (const Stdio stdio : kOutputs) frame(FrameKind::End, stdio);
  }
  static void repeat_forever(const std::function<void()>& action) {
    while (true) action();
  }

  // Ends the run well, and then answers the download with this entry.
  void answer_download(const Entry& entry, const std::string& content) {
    end_job();
    send_reply(Report{});
    job_ = std::get<Pack>(next_message()).job;
    frame(FrameKind::Data, Stdio::Out, encode(encode(entry)) + content);
    end_job();
  }

  void misbehave(const std::string& name) {
    const std::string chunk(32 * kKiB, 'x');
    std::mt19937 random(1);
    const std::map<std::string, std::function<void()>> behaviours = {
        {"noise", [&] { repeat_forever([&] { raw(encode(random())); }); }},
        {"huge frame", [&] { raw(encode(FrameHeader{.size = UINT32_MAX}) + chunk); }},
        {"huge list", [&] { frame(FrameKind::Message, StreamId{0}, "\4\xff\xff\xff\xff"); }},
        {"unknown stream", [&] { frame(FrameKind::Data, StreamId{999}, "x"); }},
        {"data flood", [&] { repeat_forever([&] { frame(FrameKind::Data, Stdio::Out, chunk); }); }},
        {"empty frames", [&] { repeat_forever([&] { frame(FrameKind::Data, Stdio::Out); }); }},
        {"message flood", [&] { repeat_forever([&] { send_reply(Done{}); }); }},
        {"false credit", [&] { frame(FrameKind::Credit, Stdio::In, encode(UINT32_MAX)); }},
        {"escape codes", [&] { send_reply(Failed{"\x1b[2J\nsecond line"}); }},
        {"early report", [&] { send_reply(Report{}); }},
        {"second end", [&] { end_job(), send_reply(Exited{}); }},
        {"other job", [&] { frame(FrameKind::Message, job_ + 7, encode(GuestMessage(Exited{}))); }},
        {"data after end",
         [&] { frame(FrameKind::End, Stdio::Out), frame(FrameKind::Data, Stdio::Out, "x"); }},
        {"reboot", [&] { reboot(RB_AUTOBOOT); }},
        {"silence", [&] { poll(nullptr, 0, -1); }},
        {"silent download", [&] { end_job(), send_reply(Report{}), poll(nullptr, 0, -1); }},
        {"late flood",
         [&] {
           send_reply(Exited{});
           repeat_forever([&] {
             for (size_t sent = 0; sent < kWindow / 2; sent += chunk.size())
               frame(FrameKind::Data, Stdio::Out, chunk);
             await_credit();
           });
         }},
        {"no end", [&] { send_reply(Exited{}); }},
        {"climbing name",
         [&] { answer_download({.name = "wanted/../../escaped", .size = 1}, "x"); }},
        {"absolute name", [&] { answer_download({.name = "/escaped", .size = 1}, "x"); }},
        {"other name", [&] { answer_download({.name = ".bashrc", .size = 1}, "x"); }},
        {"half a file", [&] { answer_download({.name = "wanted", .size = 100}, "x"); }},
    };
    send_reply(Started{});
    behaviours.at(name)();
  }

  Fd channel_;
  JobId job_ = 0;
};

}  // namespace
}  // namespace cloche::wire

int main() {  // NOLINT(bugprone-exception-escape): the guest's death is the report.
  cloche::guest::boot();
  cloche::wire::HostileAgent(cloche::guest::open_virtio_port()).serve();
}
