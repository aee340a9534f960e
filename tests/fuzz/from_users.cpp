// Text that a server's caller, or the author of a file, can choose.
#include "api/advice.h"
#include "api/json/fields.h"
#include "api/json/judging.h"
#include "api/json/requests.h"
#include "api/requirements.h"
#include "http/traceparent.h"
#include "image/recipe.h"
#include "image/reference.h"
#include "judge/comparer.h"
#include "net/policy.h"
#include "sandbox/python_imports.h"
#include "targets.h"

namespace cloche::fuzz {
namespace {

void check_run(const boost::json::object& object) {
  const RunSpec run = run_from(object, RunSpec(), Ceilings());
  ensure(run.exec.timeout <= 3600 && run.sandbox.memory_mb <= 8192, "the ceilings hold");
  const std::string text = to_text(to_json(run));
  AnyRequest passed_on;
  read_request(parse_object(text), kRun, passed_on);
  ensure(to_text(to_json(passed_on)) == text, "a request means the same once it is passed on");
  advice_on(run.exec.code, run.sandbox.language);
  for (const auto& statement : leading_imports(run.exec.code))
    ensure(is_made_of(statement.module + join(statement.names, ""), "._"), "an import is no code");
}

// A NUL divides the output from what is expected.
void check_comparison(std::string_view input) {
  const auto parts = split(input, '\0');
  for (const Comparison how : {Comparison(), {.is_exact = true}, {.tolerance = 0.01}}) {
    Comparer whole(parts.back(), how);
    Comparer cut(parts.back(), how);
    whole.feed(parts[0]);
    in_pieces(parts[0], [&](std::string_view piece) { cut.feed(piece); });
    const std::string difference = whole.finish();
    ensure(cut.finish() == difference, "it makes no difference where the output is cut");
    ensure(!how.is_exact || difference.empty() == (parts[0] == parts.back()), "exact is equality");
  }
}

void check_judging(std::string_view input) {
  const JudgeSpec judge = judge_from(parse_object(input), RunSpec(), Ceilings());
  boost::json::object request = to_json(judge.run);
  add_to_request(request, judge);
  ensure(judge_from(request, RunSpec(), Ceilings()).tests.size() == judge.tests.size(),
         "a request can be passed on");
}

void check_request(std::string_view input) {
  const boost::json::object object = parse_object(input);
  if (object.contains("argv")) {
    command_from(object, SessionSpec(), Ceilings());
  } else if (object.contains("tools")) {
    session_from(object, Ceilings());
  } else {
    check_run(object);
  }
}

void check_spec(wire::Registry registry, std::string_view given) {
  const PackageSpec spec = PackageSpec::parse(registry, given);
  ensure(spec.text.find_first_of("-./") != 0 &&
             spec.text.find_first_of(":\\\n$`") == std::string::npos,
         "a package is no option, path or URL");
  ensure(PackageSpec::parse(registry, spec.text).text == spec.text, "its spelling is settled");
}

void check_packages(std::string_view input) {
  const bool is_npm = input.find('@') != std::string_view::npos || input.starts_with('{');
  for (const auto& given : packages_in(input, "the file"))
    check_spec(is_npm ? wire::Registry::Npm : wire::Registry::PyPi, given);
}

void check_recipe(std::string_view input) {
  const image::Recipe recipe = image::parse_recipe({input, "the file", Fault::InvalidRequest}, "");
  for (const auto& name : recipe.packages)
    ensure(is_made_of(name, "+-.") && !name.starts_with('-'), "a package is no option");
}

void check_place(std::string_view input) {
  if (input.find('.') != std::string_view::npos) {
    const std::string name = net::Domain::parse(input).name;
    return ensure(net::normalize_hostname(name) == name, "a domain's spelling is settled");
  }
  const auto port = net::PortMapping::parse(input);
  net::check_ports({port});
  ensure(std::in_range<uint16_t>(port.internal) && std::in_range<uint16_t>(port.external),
         "a port does not wrap around");
}

void check_reference(std::string_view input) {
  const std::string name = image::full_reference(cat(image::kReferencePrefix, input));
  ensure(
      is_made_of(name, "._-:@/") && !name.starts_with('-') && name.find("/.") == std::string::npos,
      "an image's name is no option or path");
}

void check_traceparent(std::string_view input) {
  const std::string value = http::checked_traceparent(input);
  ensure(value.empty() || (value == input && value.size() == 55 && is_made_of(value, "-")),
         "a trace is named in the standard's way, or not at all");
}

}  // namespace

std::vector<Target> from_users() {
  return {
      {"request",
       check_request,
       {R"json({"code": "'doc'\nimport a.b as c\nfrom d import (e, f)\neval(g)", "args": ["a"],
            "stdin": {"base64": "aGk="}, "env_vars": {"A": "b"}, "timeout": 1.5, "memory_mb": 64,
            "limits": {"max_stdout": 9}, "download": ["*/[ab]"], "require": ["vm"]})json",
        R"({"code": "1", "language": "js", "files": {"a/b": "c", "d": {"link": "a"}}, "cpus": 2,
            "packages": ["x@1"], "allowed_domains": ["*.a.test:1"], "expose_ports": ["1:2/udp"]})",
        R"json({"tools": [{"name": "f", "signature": "(a)"}], "idle_timeout": 5})json",
        R"({"argv": ["ls", "-l"], "cwd": "/tmp", "background": true})"}},
      {"judging",
       check_judging,
       {R"({"code": "1", "tests": [{"stdin": "a", "expected": "b"}, {"code": "2"}],
            "compare": {"tolerance": 0.1}, "stop_at_failure": true, "compile_timeout": 5})"}},
      {"comparison", check_comparison, {cat("a 1.001\n22 ", '\0', " a\r\n1 22")}},
      {"packages",
       check_packages,
       {"Pandas[excel]>=2,<3 ; os_name == 'posix' # why\r\nrich==\\\n13", "@a/b@^1.2",
        R"({"dependencies": {"lodash": "4.17.21"}})"}},
      {"recipe",
       check_recipe,
       {"version = 1\nrelease = 'trixie'\npackages = [\"jq\"] # a\npip = ['rich>=13']\n"
        "npm = ['a']\nsetup = [\"\"\"echo \\u00e9\"\"\"]\n"}},
      {"ports", check_place, {"53:5353/udp", "8000", "*.Bücher.example:443"}},
      {"reference", check_reference, {"python:3.12-slim", "localhost:5000/a/b@sha256:0123"}},
      {"traceparent",
       check_traceparent,
       {"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}},
  };
}

}  // namespace cloche::fuzz
