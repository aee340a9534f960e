#include <rapidcheck.h>

#include "api/advice.h"
#include "api/json/fields.h"
#include "api/json/results.h"
#include "api/streams.h"
#include "base/base64.h"
#include "support.h"

namespace cloche {
namespace {

TEST(RequestJson, AnyBytesSurviveTheJourney) {
  EXPECT_TRUE(rc::check([](const std::string& code, const std::string& bytes) {
    AnyRequest sent{{.exec = {.code = code, .args = {to_utf8(bytes)}, .timeout = 0.25}}};
    sent.files.inline_files.push_back({{.name = "a/b", .executable = true}, bytes});
    set_limit(sent, "max_stdout", 7);
    AnyRequest back;
    read_request(parse_object(to_text(to_json(sent))), kRun, back);
    RC_ASSERT(back.exec.code == code);
    RC_ASSERT(back.exec.args == sent.exec.args);
    RC_ASSERT(back.exec.timeout == 0.25);
    RC_ASSERT(back.exec.max_stdout() == 7U);
    RC_ASSERT(back.files.inline_files.at(0).content == bytes);
    RC_ASSERT(back.files.inline_files.at(0).entry.executable);
  }));
}

TEST(RequestJson, Base64MustBeWhole) {
  EXPECT_EQ(from_base64("aGVs\nbG8=\n"), "hello");
  EXPECT_EQ(from_base64(""), "");
  for (const char* bad : {"aGVsbG8", "aG=sbG8=", "a===", "aGV*", "aG-_", "aG=s", "    "}) {
    EXPECT_EQ(from_base64(bad), std::nullopt) << bad;
  }
}

std::vector<std::string> advice_in(std::string_view code, Language language) {
  std::vector<std::string> messages;
  for (const Warning& warning : advice_on(code, language)) messages.push_back(warning.message);
  return messages;
}

TEST(Warnings, ALogCanLeaveOutTheNameThatTheCodeChose) {
  const DownloadLimitError excess("it's secret", "it is more than disk_mb");
  EXPECT_EQ(excess.warning.without_subject(),
            "downloads stopped at '...': it is more than disk_mb");
}

TEST(Advice, NamesTheFirstLineOfEachKind) {
  EXPECT_THAT(
      advice_in("import os\nos.system('a')\neval(x); exec(y)\nos.popen('b')", Language::Python),
      ElementsAre("line 2: os.system runs other programs", "line 3: eval evaluates text as code"));
  EXPECT_THAT(advice_in("\nrequire('node:child_process')", Language::TypeScript),
              ElementsAre("line 2: child_process runs other programs"));
  EXPECT_THAT(advice_in("echo $#; sudo true", Language::Shell),
              ElementsAre("line 1: sudo tries to become root"));
}

TEST(Advice, PassesOverCommentsStringsAndOtherWords) {
  EXPECT_THAT(
      advice_in("# eval(\n\"\"\"it's\nos.system\"\"\"\nmodel.eval(); literal_eval(\"\\\"exec(\")",
                Language::Python),
      ElementsAre());
  EXPECT_THAT(advice_in("/* fetch( */ // eval(\n/a/.exec(`fetch(x)`)", Language::JavaScript),
              ElementsAre());
  EXPECT_THAT(advice_in("sync; echo 'curl' \\", Language::Shell), ElementsAre());
}

}  // namespace
}  // namespace cloche
