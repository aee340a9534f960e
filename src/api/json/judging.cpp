#include "api/json/judging.h"

#include "api/json/results.h"
#include "api/validation.h"

namespace cloche {
namespace {

namespace json = boost::json;

TestCase test_from(const Field& field) {
  if (!field.value.is_object())
    field.expected(R"(an object such as {"stdin": "1", "expected": "2"})");
  TestCase test;
  const auto named = [&](const Field& in) {
    return Field{cat(field.name, '.', in.name), in.value};
  };
  read_fields(field.value.get_object(),
              {{"stdin", [&](const Field& in) { test.input = named(in).bytes(); }},
               {"expected", [&](const Field& in) { test.expected = named(in).bytes(); }},
               {"code", [&](const Field& in) { test.code = named(in).bytes(); }}});
  if (!test.expected && !test.code)
    refuse(field.name, " checks nothing; give it expected, or code");
  return test;
}

}  // namespace

std::vector<TestCase> tests_from(const Field& field) {
  const auto* items = field.value.if_array();
  if (items == nullptr) field.expected("a list of tests");
  if (items->size() > kMostTests)
    refuse("there are ", items->size(), " tests, and the limit is ", kMostTests, "; split them up");
  std::vector<TestCase> tests;
  for (const auto& item : *items)
    tests.push_back(test_from({cat("tests[", tests.size(), ']'), item}));
  return tests;
}

Schema tests_schema() {
  const Schema bytes = Schema::bytes().or_null().optional();
  const Schema test = Schema::object({{"stdin", bytes}, {"expected", bytes}, {"code", bytes}});
  return Schema::list(test).with("minItems", 1).with("maxItems", kMostTests);
}

Comparison comparison_from(const Field& field) {
  if (field.value == "tokens" || field.value == "exact")
    return {.is_exact = field.value == "exact"};
  const auto* object = field.value.if_object();
  if (object == nullptr || object->size() != 1 || !object->contains("tolerance"))
    refuse("compare is ", printable(to_text(field.value), 40),
           R"(; choose "tokens", "exact" or {"tolerance": 1e-6})");
  const Field tolerance{"tolerance", object->at("tolerance")};
  if (tolerance.number() < 0 || tolerance.number() > 1) tolerance.expected("from 0 to 1");
  return {.tolerance = tolerance.number()};
}

Schema comparison_schema() {
  return Schema::one_of({Schema::among({"tokens", "exact"}),
                         Schema::object({{"tolerance", Schema::number().between(0, 1)}})});
}

void add_to_request(json::object& request, const JudgeOptions& options) {
  for (const char* only_for_runs : {"download", "expose_ports"}) request.erase(only_for_runs);
  json::array tests;
  for (const auto& [input, expected, code] : options.tests) {
    json::object test{{"stdin", bytes_to_json(input)}};
    if (expected) test["expected"] = bytes_to_json(*expected);
    if (code) test["code"] = bytes_to_json(*code);
    tests.emplace_back(std::move(test));
  }
  request["tests"] = std::move(tests);
  json::value& compare = request["compare"] = options.compare.is_exact ? "exact" : "tokens";
  if (options.compare.tolerance) compare.emplace_object()["tolerance"] = *options.compare.tolerance;
  request["stop_at_failure"] = options.stop_at_failure;
  if (options.compile_timeout) request["compile_timeout"] = *options.compile_timeout;
}

json::object to_json(const Judgement& judgement) {
  json::array tests;
  for (const TestResult& test : judgement.tests) {
    tests.emplace_back(json::object{{"verdict", name_of(test.verdict)},
                                    {"reason", text_or_null(test.reason)},
                                    {"stdout", to_utf8(test.out)},
                                    {"stderr", to_utf8(test.err)},
                                    {"exit_code", test.exit_code},
                                    {"duration_ms", to_milliseconds(test.time)},
                                    {"cpu_ms", to_milliseconds(test.cpu)},
                                    {"memory_peak_mb", to_megabytes(test.memory_peak_kb)}});
  }
  json::object object{
      {"id", text_or_null(judgement.id)},
      {"verdict", name_of(judgement.verdict)},
      {"passed", std::ranges::count(judgement.tests, Verdict::Accepted, &TestResult::verdict)},
      {"total", judgement.total},
      {"compile_output", to_utf8(judgement.compile_output)}};
  object["tests"] = std::move(tests);
  add_warnings(object, judgement.warnings);
  object["duration_ms"] = to_milliseconds(judgement.duration);
  object["isolation"] = to_json(judgement.isolation);
  return object;
}

Schema judgement_schema() {
  const Schema text = Schema::string();
  const Schema verdict = Schema::among(kVerdictNames).named("Verdict");
  const Schema test = Schema::object({{"verdict", verdict},
                                      {"reason", text.or_null()},
                                      {"stdout", text},
                                      {"stderr", text},
                                      {"exit_code", Schema::integer()},
                                      {"duration_ms", Schema::number()},
                                      {"cpu_ms", Schema::number()},
                                      {"memory_peak_mb", Schema::number()}});
  const Schema judgement = reply_schema({
      {"id", text.or_null()},
      {"verdict", verdict},
      {"passed", Schema::integer()},
      {"total", Schema::integer()},
      {"compile_output", text},
      {"tests", Schema::list(test).described("Those that were run, in order.")},
      {"warnings", Schema::list(text)},
      {"warning_codes", Schema::list(Schema::among(kWarningNames))},
      {"duration_ms", Schema::number()},
      {"isolation", isolation_schema()},
  });
  return judgement.named("Judgement");
}

}  // namespace cloche
