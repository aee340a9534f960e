#include <rapidcheck.h>

#include "base/base64.h"
#include "engine/advice.h"
#include "engine/json.h"
#include "engine/request_json.h"
#include "support.h"

namespace cloche {
namespace {

TEST(RequestJson, AnyBytesSurviveTheJourney) {
  EXPECT_TRUE(rc::check([](const std::string& code, const std::string& bytes) {
    Request request{.code = code, .args = {to_utf8(bytes)}, .timeout = 0.25};
    request.inline_files.push_back({{.name = "a/b", .executable = true}, bytes});
    set_limit(request, "max_stdout", 7);
    const Request back = submission_from(parse_object(to_text(to_json(request))), {}).request;
    RC_ASSERT(back.code == code);
    RC_ASSERT(back.args == request.args);
    RC_ASSERT(back.timeout == 0.25);
    RC_ASSERT(back.max_stdout() == 7U);
    RC_ASSERT(back.inline_files.at(0).content == bytes);
    RC_ASSERT(back.inline_files.at(0).entry.executable);
  }));
}

TEST(RequestJson, Base64MustBeWhole) {
  EXPECT_EQ(from_base64("aGVs\nbG8=\n"), "hello");
  EXPECT_EQ(from_base64(""), "");
  for (const char* bad : {"aGVsbG8", "aG=sbG8=", "a===", "aGV*", "aG-_", "aG=s", "    "}) {
    EXPECT_EQ(from_base64(bad), std::nullopt) << bad;
  }
}

TEST(Advice, NamesTheFirstLineOfEachKind) {
  EXPECT_THAT(
      advice_on("import os\nos.system('a')\neval(x); exec(y)\nos.popen('b')", Language::Python),
      ElementsAre("line 2: os.system runs other programs", "line 3: eval evaluates text as code"));
  EXPECT_THAT(advice_on("\nrequire('node:child_process')", Language::TypeScript),
              ElementsAre("line 2: child_process runs other programs"));
  EXPECT_THAT(advice_on("echo $#; sudo true", Language::Shell),
              ElementsAre("line 1: sudo tries to become root"));
}

TEST(Advice, PassesOverCommentsStringsAndOtherWords) {
  EXPECT_THAT(
      advice_on("# eval(\n\"\"\"it's\nos.system\"\"\"\nmodel.eval(); literal_eval(\"\\\"exec(\")",
                Language::Python),
      ElementsAre());
  EXPECT_THAT(advice_on("/* fetch( */ // eval(\n/a/.exec(`fetch(x)`)", Language::JavaScript),
              ElementsAre());
  EXPECT_THAT(advice_on("sync; echo 'curl' \\", Language::Shell), ElementsAre());
}

}  // namespace
}  // namespace cloche
