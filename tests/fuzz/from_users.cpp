// Text that a server's caller, or the author of a file, can choose.
#include "engine/advice.h"
#include "engine/python_head.h"
#include "engine/session/requests.h"
#include "image/package_file.h"
#include "image/recipe.h"
#include "net/policy.h"
#include "targets.h"

namespace cloche::fuzz {
namespace {

void check_run(const boost::json::object& object) {
  const Request request = submission_from(object, Request()).request;
  validate(request, Ceilings());
  ensure(request.timeout <= 3600 && request.memory_mb <= 8192, "the ceilings hold");
  const std::string text = to_text(to_json(request));
  ensure(to_text(to_json(submission_from(parse_object(text), Request()).request)) == text,
         "a request means the same once it is passed on");
  advice_on(request.code, request.language);
  for (const auto& statement : leading_imports(request.code))
    ensure(is_made_of(statement.module + join(statement.names, ""), "._"), "an import is no code");
}

void check_request(std::string_view input) {
  const boost::json::object object = parse_object(input);
  if (object.contains("argv")) {
    command_from(object, SessionRequest(), Ceilings());
  } else if (object.contains("tools")) {
    session_request_from(object, Ceilings());
  } else {
    check_run(object);
  }
}

void check_spec(wire::Registry registry, std::string_view given) {
  const image::Spec spec = image::Spec::parse(registry, given);
  ensure(spec.text.find_first_of("-./") != 0 &&
             spec.text.find_first_of(":\\\n$`") == std::string::npos,
         "a package is no option, path or URL");
  ensure(image::Spec::parse(registry, spec.text).text == spec.text, "its spelling is settled");
}

void check_packages(std::string_view input) {
  const bool is_npm = input.find('@') != std::string_view::npos || input.starts_with('{');
  for (const auto& given : image::packages_in(input, "the file"))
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
    return ensure(net::normal_name(name) == name, "a domain's spelling is settled");
  }
  const auto port = net::PortMapping::parse(input);
  net::check_ports({port});
  ensure(std::in_range<uint16_t>(port.internal) && std::in_range<uint16_t>(port.external),
         "a port does not wrap around");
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
      {"packages",
       check_packages,
       {"Pandas[excel]>=2,<3 ; os_name == 'posix' # why\r\nrich==\\\n13", "@a/b@^1.2",
        R"({"dependencies": {"lodash": "4.17.21"}})"}},
      {"recipe",
       check_recipe,
       {"version = 1\nrelease = 'trixie'\npackages = [\"jq\"] # a\npip = ['rich>=13']\n"
        "npm = ['a']\nsetup = [\"\"\"echo \\u00e9\"\"\"]\n"}},
      {"ports", check_place, {"53:5353/udp", "8000", "*.Bücher.example:443"}},
  };
}

}  // namespace cloche::fuzz
