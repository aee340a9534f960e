#include "api/requirements.h"
#include "packages/allowlist.h"
#include "support.h"

namespace cloche::image {
namespace {

using wire::Registry;

std::string parsed(Registry registry, std::string_view text) {
  const PackageSpec spec = PackageSpec::parse(registry, text);
  return cat(spec.name, spec.is_pinned ? " pinned" : "");
}

TEST(PackageSpec, HasANameInOneSpelling) {
  EXPECT_EQ(parsed(Registry::PyPi, " Zope._Interface "), "zope-interface");
  EXPECT_EQ(parsed(Registry::PyPi, "pandas[excel, aws] >=2,<3"), "pandas");
  EXPECT_EQ(parsed(Registry::PyPi, "a==1.0+cpu; python_version < '3.14'"), "a pinned");
  EXPECT_EQ(parsed(Registry::PyPi, "a==1.*"), "a");
  EXPECT_EQ(parsed(Registry::Npm, "@types/node@>=18 <21 || ^22"), "@types/node");
  EXPECT_EQ(parsed(Registry::Npm, "lodash.get@4.4.2"), "lodash.get pinned");
  EXPECT_EQ(parsed(Registry::Npm, "react@next"), "react");
}

TEST(PackageSpec, IsNeverAnOptionAPathOrAUrl) {
  for (const Registry registry : {Registry::PyPi, Registry::Npm}) {
    for (const char* bad : {"",
                            "-e",
                            "--index-url=x",
                            ".",
                            "..",
                            "./a",
                            "/a",
                            "~",
                            "a/b",
                            "a.whl",
                            "a.tgz",
                            "https://a/b",
                            "git+ssh://a",
                            "a @ https://b",
                            "a@file:b",
                            "a@npm:b",
                            "a@b/c",
                            "a@..",
                            "a@b.tgz",
                            "a==1 --hash=x",
                            "a\n-e .",
                            "a==1\n-e",
                            "a; x\n-r",
                            "a==${X}",
                            "a=1",
                            "@a/../b"}) {
      EXPECT_THAT(error_of([&] { parsed(registry, bad); }), HasSubstr("is not a package")) << bad;
    }
  }
}

TEST(Requirements, AreReadAsPipAndNpmWriteThem) {
  EXPECT_THAT(packages_in("# top\r\n\r\na==1  # why\r\nb \\\r\n  >=2\n\tc", "it"),
              ElementsAre("a==1", "b  >=2", "c"));
  EXPECT_THAT(packages_in("# top\ra\rb\r", "it"), ElementsAre("a", "b"));
  EXPECT_THAT(packages_in(R"({"dependencies": {"a": "^1"}, "devDependencies": {"@b/c": ""}})", ""),
              ElementsAre("a@^1", "@b/c@"));
  EXPECT_THAT(error_of([] { packages_in("a\n-r more.txt", "it"); }), HasSubstr("it, line 2"));
  EXPECT_THAT(error_of([] { packages_in(R"({"overrides": {}})", "it"); }), HasSubstr("overrides"));
}

TEST(PackageAllowlist, SuggestsTheNearestName) {
  const PackageAllowlist allowlist(
      Registry::PyPi, "requests\nPyYAML\nnumpy\nsklearn\nscikit-learn\n", {"Our_*", "mine"});
  const auto verdict = [&](const char* name) {
    return allowlist.has(name) ? "" : allowlist.refusal_of(name, true);
  };
  for (const char* name : {"pyyaml", "our-tools", "mine"}) EXPECT_EQ(verdict(name), "");
  EXPECT_THAT(verdict("reqeusts"), HasSubstr("did you mean 'requests'?"));
  EXPECT_THAT(verdict("request"), HasSubstr("did you mean 'requests'?"));
  EXPECT_THAT(verdict("sklearn"), HasSubstr("did you mean 'scikit-learn'?"));
  EXPECT_THAT(verdict("json"), HasSubstr("comes with Python"));
  EXPECT_THAT(verdict("yaml"), HasSubstr("did you mean 'pyyaml'?"));
  EXPECT_THAT(verdict("ours-invented"), HasSubstr("check the name"));
}

}  // namespace
}  // namespace cloche::image
