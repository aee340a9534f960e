#include "sandbox/notes.h"

#include <rapidcheck.h>

#include "base/text.h"
#include "support.h"

namespace cloche {
namespace {

std::string notes_of(std::initializer_list<std::string_view> fields) {
  std::string text;
  for (const auto field : fields) text += cat(field, '\0');
  return text;
}

TEST(Notes, AreTheSameHoweverTheyAreCut) {
  const std::string text = notes_of({"variable", "x", "int", "1", "value", "", "display", "{}"});
  for (size_t step = 1; step <= text.size(); ++step) {
    Result result;
    NoteReader reader(result, 100);
    for (size_t at = 0; at < text.size(); at += step)
      ASSERT_TRUE(reader.feed(text.substr(at, step)));
    EXPECT_EQ(result.value, "");
    EXPECT_EQ(result.displays, std::vector<std::string>{"{}"});
    EXPECT_EQ(result.variables.size(), 1);
  }
}

TEST(Notes, ADisplayThatDoesNotFitLosesNoOther) {
  Result result;
  NoteReader(result, 10).feed(notes_of({"display", std::string(99, ' '), "display", "{}"}));
  EXPECT_EQ(result.displays, std::vector<std::string>{"{}"});
  EXPECT_EQ(result.warnings.size(), 1);
}

TEST(Notes, AnyBytesStayWithinTheLimits) {
  EXPECT_TRUE(rc::check([] {
    const auto piece =
        rc::gen::element<std::string>(notes_of({"display"}), notes_of({""}), "[,", "abc");
    Result result;
    NoteReader reader(result, 64);
    for (const auto& bytes : *rc::gen::container<std::vector<std::string>>(piece)) {
      if (!reader.feed(bytes)) break;
    }
    RC_ASSERT(join(result.displays, "").size() <= 64U);
  }));
}

}  // namespace
}  // namespace cloche
