#include "base/capture.h"

#include <rapidcheck.h>

#include "support.h"

namespace cloche {
namespace {

TEST(Capture, KeepsOutputThatFitsExactly) {
  Capture capture(4);
  capture.append("abcd");
  EXPECT_EQ(capture.bytes(), "abcd");
  capture.append("e");
  EXPECT_EQ(capture.bytes(), "ab\n[... 1 bytes cut ...]\nde");
  EXPECT_EQ(capture.total(), 5);
}

TEST(Capture, CutsBetweenCharactersAndAccountsForEveryByte) {
  EXPECT_TRUE(rc::check([] {
    const auto limit = *rc::gen::inRange<size_t>(0, 400);
    const auto step = *rc::gen::inRange<size_t>(1, 50);
    std::string text;
    while (text.size() <= 3 * limit) text += *rc::gen::element<std::string>("a", "é", "売", "😀");
    Capture capture(limit);
    for (size_t at = 0; at < text.size(); at += step) capture.append(text.substr(at, step));

    const std::string kept = capture.bytes();
    const auto lines = split(kept, '\n');
    RC_ASSERT(is_utf8(kept) && lines.size() == 3U);
    RC_ASSERT(text.starts_with(lines[0]) && text.ends_with(lines[2]));
    RC_ASSERT(lines[0].size() >= capture.guaranteed_head_size());
    RC_ASSERT(lines[0].size() + numeric_field(kept, "[... ") + lines[2].size() == text.size());
    RC_ASSERT(limit < 128U || kept.size() <= limit);
  }));
}

}  // namespace
}  // namespace cloche
