#include "cli/arguments.h"
#include "cli/run/env_file.h"
#include "cli/run/source.h"
#include "support.h"

namespace cloche::cli {
namespace {

using testing::Pair;

TEST(Arguments, SourcesKeepTheirOrderAndTheirText) {
  Arguments arguments;
  parse_arguments({"run", "[1,2]", "-c", "{}", "-q", "doctor", "-c", "[[a,b]]", "-c", "-1", "-c",
                   "", "-", "--", "--json", "--"},
                  arguments);
  std::vector<std::string> sources;
  sources.reserve(arguments.sources.size());
  for (const auto& [text, is_code] : arguments.sources)
    sources.push_back((is_code ? "c:" : "") + text);
  EXPECT_THAT(sources, ElementsAre("[1,2]", "c:{}", "doctor", "c:[[a,b]]", "c:-1", "c:", "-"));
  EXPECT_THAT(arguments.program_args, ElementsAre("--json", "--"));
  EXPECT_FALSE(arguments.json);
}

TEST(Source, AMisspeltFileIsNotTakenForCode) {
  for (const char* text :
       {"scrpit.py", "my script.py", "copy (1).py", "src/tool", "data.txt", "./a"}) {
    EXPECT_TRUE(looks_like_path(text, Language::Python)) << text;
  }
  for (const char* text :
       {"print(1)", "1/0", "3.14", "import a.py", "x = 1 # see a.py", "os.getpid()"}) {
    EXPECT_FALSE(looks_like_path(text, Language::Python)) << text;
  }
  for (const char* text : {"python3 main.py", "ls /tmp", "whoami"}) {
    EXPECT_FALSE(looks_like_path(text, Language::Shell)) << text;
  }
}

TEST(EnvFile, ReadsWhatPeopleWrite) {
  const char* text =
      "# a comment\r\n\r\nA=1\r\nexport B = two words # why\n"
      "C='$x \\n # kept'\nD=\"say \\\"hi\\\"\\nC:\\dir\" # why\nE=\"two\nlines\"\nF=\nG=a=b#c";
  EXPECT_THAT(parse_env_file(text, "f"),
              ElementsAre(Pair("A", "1"), Pair("B", "two words"), Pair("C", "$x \\n # kept"),
                          Pair("D", "say \"hi\"\nC:\\dir"), Pair("E", "two\nlines"), Pair("F", ""),
                          Pair("G", "a=b#c")));
}

TEST(EnvFile, ErrorsGiveTheLineButNotItsSecret) {
  for (const char* line : {"secret", "1A=secret", "A B=secret", "A='secret", "A='secret' more"}) {
    const std::string error = error_of([&] { parse_env_file(cat("OK=1\n\n", line), "f"); });
    EXPECT_THAT(error, testing::StartsWith("line 3 of f "));
    EXPECT_THAT(error, testing::Not(HasSubstr("secret")));
  }
}

}  // namespace
}  // namespace cloche::cli
