// Messages and flow-controlled streams over one byte stream. It does no input or output itself, so
// the host and the agent share it.
//
// A frame is a 9-byte header (payload size, stream, kind) and a payload. A stream runs one way. Its
// sender may have kWindow bytes that the receiver has not consumed, and ends with End; its receiver
// returns Credit, and ends with Close. A side forgets a stream when it has seen both, so a correct
// peer never mentions an unknown one. Any breach of these rules throws.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "base/fd.h"
#include "wire/messages.h"

namespace cloche::wire {

inline constexpr size_t kWindow = 256 * kKiB;
inline constexpr size_t kLargestHostMessage = 4 * kMiB;
inline constexpr size_t kLargestGuestMessage = 512 * kKiB;

enum class FrameKind : uint8_t { Message, Data, End, Credit, Close, Count };

struct FrameHeader {
  static constexpr size_t kSize = 9;
  uint32_t size = 0;
  StreamId stream = 0;
  FrameKind kind = FrameKind::Message;
};

// A reply names the job that it is about, if any, where other frames name their stream.
struct Message {
  JobId job = 0;
  std::string payload;
};

// Throws the error for a peer that broke the protocol.
[[noreturn]] void violation(std::string_view what);

class Mux {
 public:
  explicit Mux(size_t largest_frame) : largest_frame_(largest_frame) {}
  static auto fields(auto& self) {
    return std::tie(self.input_, self.parsed_, self.output_, self.held_, self.is_holding_,
                    self.postponed_, self.senders_, self.receivers_);
  }

  // Adds bytes from the peer. Call next_message until it returns nothing before adding more.
  void feed(std::string_view bytes);
  // Applies frames up to the next message, which may open the streams that later frames use.
  std::optional<Message> next_message();
  void send_message(std::string_view payload, JobId job = 0) {
    put(FrameKind::Message, job, payload);
  }

  // What is waiting to go to the peer.
  [[nodiscard]] std::string_view output() const { return output_; }
  void wrote(size_t size) { output_.erase(0, size); }
  // The size of the output, plus the frames that `hold` is keeping back.
  [[nodiscard]] size_t backlog() const { return output_.size() + held_.size(); }
  // From `hold` on, frames are kept out of the output. `resume` lets them follow its message.
  void hold() { is_holding_ = true; }
  void resume(std::string_view message);
  // Sends a message ahead of the frames that are kept back.
  void send_despite_hold(std::string_view message);

  // The sending end of a stream. After `finish` the stream must not be named again.
  void open_sender(StreamId id) { senders_.try_emplace(id); }
  [[nodiscard]] size_t room(StreamId id) const;
  [[nodiscard]] bool unwanted(StreamId id) const { return senders_.at(id).closed; }
  void send(StreamId id, std::string_view bytes);
  void finish(StreamId id);

  // The receiving end. After `close` the stream must not be named again.
  void open_receiver(StreamId id) { receivers_.try_emplace(id); }
  [[nodiscard]] std::string_view peek(StreamId id) const { return receivers_.at(id).buffer; }
  [[nodiscard]] bool drained(StreamId id) const;
  void consume(StreamId id, size_t size);
  void close(StreamId id);

  [[nodiscard]] size_t open_streams() const { return senders_.size() + receivers_.size(); }

 private:
  struct Sender {
    size_t credit = kWindow;
    bool ended = false;
    bool closed = false;
  };
  struct Receiver {
    std::string buffer;
    size_t credit = kWindow;  // What the peer may still send.
    size_t consumed = 0;      // Not yet returned as credit.
    bool ended = false;
    bool closed = false;
  };

  void put(FrameKind kind, StreamId id, std::string_view payload);
  void apply_to_receiver(const FrameHeader& header, std::string_view payload);
  void apply_to_sender(const FrameHeader& header, std::string_view payload);

  size_t largest_frame_;
  std::string input_;
  size_t parsed_ = 0;
  std::string output_;
  std::string held_;
  bool is_holding_ = false;
  std::string postponed_;  // Frames that will be sent with the next frame.
  std::map<StreamId, Sender> senders_;
  std::map<StreamId, Receiver> receivers_;
};

}  // namespace cloche::wire
