#include "wire/mux.h"

#include "base/codec.h"

namespace cloche::wire {

void violation(std::string_view what) { fail(Fault::GuestFailure, "the sandbox sent ", what); }

void Mux::feed(std::string_view bytes) {
  input_.erase(0, std::exchange(parsed_, 0));
  input_ += bytes;
}

std::optional<Message> Mux::next_message() {
  while (input_.size() - parsed_ >= FrameHeader::kSize) {
    const auto rest = std::string_view(input_).substr(parsed_);
    const auto header = decode<FrameHeader>(rest.substr(0, FrameHeader::kSize));
    if (header.size > largest_frame_) violation(cat("a frame of ", header.size, " bytes"));
    const auto payload = rest.substr(FrameHeader::kSize, header.size);
    if (payload.size() < header.size) break;
    parsed_ += FrameHeader::kSize + header.size;

    if (header.kind == FrameKind::Message) return Message{header.stream, std::string(payload)};
    if (header.kind == FrameKind::Data || header.kind == FrameKind::End) {
      apply_to_receiver(header, payload);
    } else {
      apply_to_sender(header, payload);
    }
  }
  return std::nullopt;
}

void Mux::apply_to_receiver(const FrameHeader& header, std::string_view payload) {
  const auto found = receivers_.find(header.stream);
  if (found == receivers_.end() || found->second.ended) violation("data on a stream that is shut");
  Receiver& stream = found->second;
  if (header.kind == FrameKind::End) {
    stream.ended = true;
    if (stream.closed) receivers_.erase(found);
    return;
  }
  if (payload.empty()) violation("an empty frame");
  if (payload.size() > stream.credit) violation("more data than it had credit for");
  stream.credit -= payload.size();
  if (!stream.closed) stream.buffer += payload;
}

void Mux::apply_to_sender(const FrameHeader& header, std::string_view payload) {
  const auto found = senders_.find(header.stream);
  if (found == senders_.end() || found->second.closed)
    violation("a reply on a stream that is shut");
  Sender& stream = found->second;
  if (header.kind == FrameKind::Close) {
    stream.closed = true;
    if (stream.ended) senders_.erase(found);
    return;
  }
  const auto credit = decode<uint32_t>(payload);
  if (credit == 0 || credit > kWindow - stream.credit)
    violation("credit for data that it never got");
  stream.credit += credit;
}

size_t Mux::room(StreamId id) const {
  // A peer that returns credit without reading must not make the backlog grow.
  return backlog() < kWindow ? std::min(senders_.at(id).credit, kChunk) : 0;
}

void Mux::send(StreamId id, std::string_view bytes) {
  senders_.at(id).credit -= bytes.size();
  put(FrameKind::Data, id, bytes);
}

void Mux::finish(StreamId id) {
  Sender& stream = senders_.at(id);
  stream.ended = true;
  if (stream.closed) senders_.erase(id);
  put(FrameKind::End, id, {});
}

bool Mux::drained(StreamId id) const {
  const Receiver& stream = receivers_.at(id);
  return stream.ended && stream.buffer.empty();
}

void Mux::consume(StreamId id, size_t size) {
  Receiver& stream = receivers_.at(id);
  stream.buffer.erase(0, size);
  stream.consumed += size;
  if (stream.consumed < kWindow / 2) return;
  put(FrameKind::Credit, id, encode(static_cast<uint32_t>(stream.consumed)));
  stream.credit += std::exchange(stream.consumed, 0);
}

void Mux::close(StreamId id) {
  Receiver& stream = receivers_.at(id);
  stream.closed = true;
  stream.buffer.clear();
  if (!stream.ended) return put(FrameKind::Close, id, {});
  // This Close only lets the peer forget the stream, so it is sent with the next frame.
  receivers_.erase(id);
  postponed_ += encode(FrameHeader{0, id, FrameKind::Close});
}

void Mux::resume(std::string_view message) {
  is_holding_ = false;
  send_despite_hold(message);
  output_ += std::exchange(held_, {});
}

void Mux::send_despite_hold(std::string_view message) {
  output_ += encode(FrameHeader{static_cast<uint32_t>(message.size()), 0, FrameKind::Message});
  output_ += message;
}

void Mux::put(FrameKind kind, StreamId id, std::string_view payload) {
  std::string& queue = is_holding_ ? held_ : output_;
  queue += std::exchange(postponed_, {});
  queue += encode(FrameHeader{static_cast<uint32_t>(payload.size()), id, kind});
  queue += payload;
}

}  // namespace cloche::wire
