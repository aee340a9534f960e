#include "wire/mux.h"

#include <rapidcheck.h>

#include "base/codec.h"
#include "support.h"

namespace cloche::wire {
namespace {

constexpr StreamId kOne = 1;
constexpr StreamId kTwo = 2;

struct Ends {
  Ends() {
    for (const StreamId id : {kOne, kTwo}) {
      sender.open_sender(id);
      receiver.open_receiver(id);
    }
  }
  static void carry(Mux& from, Mux& to, size_t most = SIZE_MAX) {
    const auto bytes = from.output().substr(0, most);
    to.feed(bytes);
    from.wrote(bytes.size());
    while (to.next_message()) {
    }
  }
  void exchange() {
    carry(sender, receiver);
    carry(receiver, sender);
  }
  Mux sender{kLargestGuestMessage}, receiver{kLargestGuestMessage};
};

std::string frame(FrameKind kind, StreamId id, const std::string& payload = "") {
  return encode(FrameHeader{static_cast<uint32_t>(payload.size()), id, kind}) + payload;
}

std::string objection_of(Mux& mux, const std::string& bytes) {
  return error_of([&] {
    mux.feed(bytes);
    while (mux.next_message()) {
    }
  });
}

TEST(Mux, WhatIsHeldFollowsTheNextGreeting) {
  Ends ends;
  ends.sender.hold();
  ends.sender.send(kOne, "late");
  EXPECT_EQ(ends.sender.output(), "");
  ends.sender.resume("hello");
  EXPECT_EQ(ends.sender.output(),
            frame(FrameKind::Message, 0, "hello") + frame(FrameKind::Data, kOne, "late"));
}

TEST(Mux, DeliversEveryByteHoweverTheTransportSplitsThem) {
  EXPECT_TRUE(rc::check([] {
    const auto step = *rc::gen::inRange<size_t>(1, 100'000);
    std::string text;
    while (text.size() < std::min(step * 40, 3 * kWindow)) text += cat(text.size(), "..........");
    Ends ends;
    std::string received;
    for (std::string_view rest = text; received.size() < text.size();) {
      const auto part = rest.substr(0, ends.sender.room(kOne));
      if (!part.empty()) ends.sender.send(kOne, part);
      rest.remove_prefix(part.size());
      Ends::carry(ends.sender, ends.receiver, step);
      received += ends.receiver.peek(kOne);
      ends.receiver.consume(kOne, ends.receiver.peek(kOne).size());
      Ends::carry(ends.receiver, ends.sender, step);
    }
    RC_ASSERT(received == text);
  }));
}

TEST(Mux, AnUnreadStreamStopsItsSenderAndNoOther) {
  Ends ends;
  for (; ends.sender.room(kOne) > 0; ends.exchange()) {
    ends.sender.send(kOne, std::string(ends.sender.room(kOne), 'x'));
  }
  EXPECT_EQ(ends.receiver.peek(kOne).size(), kWindow);
  EXPECT_GT(ends.sender.room(kTwo), 0);
  ends.receiver.consume(kOne, kWindow);
  ends.exchange();
  EXPECT_GT(ends.sender.room(kOne), 0);
}

TEST(Mux, CreditFromAPeerThatDoesNotReadMakesNoRoom) {
  Ends ends;
  for (int round = 0; round < 100 && ends.sender.room(kOne) > 0; ++round) {
    ends.sender.send(kOne, std::string(kChunk, 'x'));
    ends.sender.feed(frame(FrameKind::Credit, kOne, encode(uint32_t{kChunk})));
    ends.sender.next_message();
  }
  EXPECT_LT(ends.sender.output().size(), 2 * kWindow);
}

TEST(Mux, ForgetsAStreamWhicheverSideEndsItFirst) {
  Ends ends;
  ends.sender.finish(kOne);
  ends.receiver.close(kTwo);
  ends.sender.send(kTwo, "already on its way");
  ends.exchange();
  EXPECT_TRUE(ends.receiver.drained(kOne));
  EXPECT_TRUE(ends.sender.unwanted(kTwo));
  ends.receiver.close(kOne);
  EXPECT_EQ(ends.receiver.output(), "");  // That waits for the next frame.
  ends.receiver.send_message("");
  ends.sender.finish(kTwo);
  ends.exchange();
  EXPECT_EQ(ends.sender.open_streams() + ends.receiver.open_streams(), 0);
}

TEST(Mux, RefusesEachBreachOfTheRules) {
  const auto to_receiver = [](const std::string& bytes) {
    Ends ends;
    return objection_of(ends.receiver, bytes);
  };
  EXPECT_THAT(to_receiver(encode(FrameHeader{kLargestGuestMessage + 1})), HasSubstr("a frame of"));
  EXPECT_THAT(to_receiver(frame(FrameKind::Count, kOne)), HasSubstr("malformed"));
  EXPECT_THAT(to_receiver(frame(FrameKind::Data, 9, "x")), HasSubstr("shut"));
  EXPECT_THAT(to_receiver(frame(FrameKind::Data, kOne)), HasSubstr("empty"));
  EXPECT_THAT(to_receiver(frame(FrameKind::End, kOne) + frame(FrameKind::Data, kOne, "x")),
              HasSubstr("shut"));
  EXPECT_THAT(to_receiver(frame(FrameKind::Data, kOne, std::string(kWindow + 1, 'x'))),
              HasSubstr("credit"));
  Ends ends;
  EXPECT_THAT(objection_of(ends.sender, frame(FrameKind::Credit, kOne, encode(1U))),
              HasSubstr("credit"));
}

}  // namespace
}  // namespace cloche::wire
