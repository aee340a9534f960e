#include <rapidcheck.h>

#include "sandbox/preload.h"
#include "sandbox/python_imports.h"
#include "support.h"

namespace cloche {
namespace {

std::string head_of(std::string_view code) {
  std::vector<std::string> found;
  for (const auto& one : leading_imports(code))
    found.push_back(one.module + (one.names.empty() ? "" : ':' + join(one.names, ",")));
  return join(found, " ");
}

std::string ahead_of(const RunSpec& spec) {
  return join(imports_for(spec, "alice").statements, "; ");
}

TEST(PythonHead, ReadsEveryFormOfImport) {
  for (const auto& [code, found] : std::initializer_list<std::pair<const char*, const char*>>{
           {"import a.b as c, d\nimport e", "a.b d e"},
           {"\xef\xbb\xbf#!python\r\n\r\n  # note\r\nimport a  # why\r\n", "a"},
           {"r\"\"\"Text\nimport no\n\\\"\"\"\"\nimport a", "a"},
           {"import a; import b;print(1)\nimport no", "a b"},
           {"from a import (b as c,  # one\n  d,\n)\nfrom e import *", "a:b,d e"},
       }) {
    EXPECT_EQ(head_of(code), found) << code;
  }
}

TEST(PythonHead, StopsAtAnythingElse) {
  for (const char* line :
       {"x = 1", "  import b", "try:\n import b", "from . import b", "important = 1", "import b c",
        "import caf\xc3\xa9", "import b, \\\n c", "'text'.join(x)", "f'{x}'", "from b import (c",
        "'open\n'", "import 1b", "import b."}) {
    EXPECT_EQ(head_of(cat("import a\n", line, "\nimport z")), "a") << line;
  }
}

TEST(PythonHead, GivesNothingButNames) {
  const auto piece =
      rc::gen::element<std::string>("import ", "from ", " import ", "a", "b", ".", ",", "(", ")",
                                    " as ", "\n", ";", "'", "#", "\\");
  EXPECT_TRUE(rc::check([&] {
    const auto pieces = *rc::gen::container<std::vector<std::string>>(piece);
    for (const auto& one : leading_imports("from a" + join(pieces, ""))) {
      RC_ASSERT(!one.module.empty() && is_made_of(one.module, "._"));
      for (const auto& name : one.names) RC_ASSERT(!name.empty() && is_made_of(name, "_"));
    }
  }));
}

TEST(Imports, ProgramsThatLoadTheSameShareASnapshot) {
  for (const char* code : {"import pandas as pd", "import os, json, numpy\nimport pandas",
                           "from pandas import read_csv", "import pandas, mine, scipy"}) {
    EXPECT_EQ(ahead_of({.exec = {.code = code}}), "import pandas") << code;
  }
  EXPECT_EQ(ahead_of({.exec = {.code = "from scipy import stats\nfrom PIL import Image"}}),
            "from PIL import Image; from scipy import stats");
  EXPECT_EQ(ahead_of({.exec = {.code = "from typing import List\nimport sys, re"}}),
            "import re; import typing");
  EXPECT_EQ(ahead_of({.exec = {.code = "import this, pandas"}}), "");
}

TEST(Imports, AreLeftToCodeThatCouldTell) {
  const RunSpec plain{.exec = {.code = "import numpy"}};
  std::vector<RunSpec> specs(6, plain);
  specs[0].exec.env_vars["OMP_NUM_THREADS"] = "1";
  specs[1].sandbox.memory_mb = 64;
  specs[2].sandbox.max_processes = 1;
  specs[3].sandbox.limits.open_files = 4;
  specs[4].sandbox.cold = true;
  specs[5].sandbox.language = Language::JavaScript;
  for (const RunSpec& spec : specs) EXPECT_EQ(ahead_of(spec), "");
}

TEST(Imports, OfPackagesArePrivateAndForBareRequests) {
  RunSpec spec{.exec = {.code = "import polars, numpy"}};
  spec.sandbox.packages = {"polars"};
  EXPECT_EQ(ahead_of(spec), "import polars; import numpy");
  EXPECT_NE(imports_for(spec, "alice").identity(), imports_for(spec, "bob").identity());
  spec.exec.args = {"--flag"};
  EXPECT_EQ(ahead_of(spec), "");

  const RunSpec shared{.exec = {.code = "import numpy"}};
  EXPECT_EQ(imports_for(shared, "alice").identity(), imports_for(shared, "bob").identity());
}

}  // namespace
}  // namespace cloche
