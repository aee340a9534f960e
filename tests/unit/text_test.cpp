#include "base/text.h"

#include <rapidcheck.h>

#include "base/codec.h"
#include "base/text_file.h"
#include "support.h"
#include "wire/messages.h"

namespace cloche {
namespace {

using namespace std::string_literals;

std::string read_as_text(const std::string& bytes, size_t limit = 100) {
  return read_text(sealed_file("text", bytes).get(), "it", limit, Fault::InvalidRequest);
}

TEST(Utf8, MalformedSequencesAreReplacedAsPythonDoes) {
  EXPECT_EQ(to_utf8("caf\xe9"), "caf\uFFFD");
  EXPECT_EQ(to_utf8("\xe2\x82!"), "\uFFFD!");                // Cut short.
  EXPECT_EQ(to_utf8("\xc0\x80"), "\uFFFD\uFFFD");            // Overlong.
  EXPECT_EQ(to_utf8("\xed\xa0\x80"), "\uFFFD\uFFFD\uFFFD");  // A surrogate.
  EXPECT_EQ(to_utf8("\xf4\x90"), "\uFFFD\uFFFD");            // Past U+10FFFF.
  EXPECT_EQ(to_utf8("é売😀"), "é売😀");
}

TEST(Utf8, AnyBytesBecomeOneHarmlessLine) {
  EXPECT_EQ(printable("a\n\x1b[2J\xc2\x9bé"), R"(a\n\x1b[2J\xc2\x9bé)");
  EXPECT_TRUE(rc::check([](const std::string& bytes) {
    const std::string line = printable(bytes, 50);
    RC_ASSERT(is_utf8(line) && is_utf8(to_utf8(bytes)));
    RC_ASSERT(line.size() < 70U && line.find_first_of("\n\r\x1b") == std::string::npos);
  }));
}

TEST(TextFile, EveryByteOrderMarkGivesTheSameText) {
  EXPECT_EQ(read_as_text("\xef\xbb\xbfé"), "é");
  EXPECT_EQ(read_as_text("\xff\xfe\xe9\0"s), "é");
  EXPECT_EQ(read_as_text("\xfe\xff\0\xe9"s), "é");
  EXPECT_EQ(read_as_text("\xff\xfe\0\0\xe9\0\0\0"s), "é");
}

TEST(TextFile, RefusesWhatIsNotText) {
  EXPECT_THAT(error_of([] { read_as_text("a\0b\0"s); }), HasSubstr("binary"));
  EXPECT_THAT(error_of([] { read_as_text("\xff\xfe!"); }), HasSubstr("not valid UTF-16LE"));
  EXPECT_EQ(read_as_text("abc", 3), "abc");
  EXPECT_THAT(error_of([] { read_as_text("abcd", 3); }), HasSubstr("limit of 3"));
}

TEST(Codec, MessagesSurviveTheTripButNotACut) {
  EXPECT_TRUE(rc::check([](const std::string& code, const std::vector<std::string>& args) {
    const std::string bytes = encode(wire::HostMessage(wire::Run{.code = code, .args = args}));
    const auto run = std::get<wire::Run>(decode<wire::HostMessage>(bytes));
    RC_ASSERT(run.code == code && run.args == args);
    const auto cut = *rc::gen::inRange<size_t>(0, bytes.size());
    RC_ASSERT_THROWS_AS(decode<wire::HostMessage>(bytes.substr(0, cut)), Error);
    RC_ASSERT_THROWS_AS(decode<wire::HostMessage>(bytes + 'x'), Error);
  }));
}

TEST(Codec, RefusesValuesThatNoEnumHas) {
  const auto byte = [](auto value) { return std::string(1, static_cast<char>(value)); };
  EXPECT_THROW(decode<wire::Ending>(byte(wire::Ending::Count)), Error);
  EXPECT_THROW(decode<wire::GuestMessage>(byte(std::variant_size_v<wire::GuestMessage>)), Error);
}

}  // namespace
}  // namespace cloche
