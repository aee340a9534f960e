#include "cli/batch/jobs.h"

#include <unistd.h>

#include "api/json/reader.h"
#include "api/json/requests.h"
#include "base/hash.h"
#include "base/text_file.h"
#include "image/recipe.h"

namespace cloche::cli {
namespace {

constexpr int kFormatVersion = 1;
constexpr size_t kLongestRequest = 64 * kMiB;
constexpr size_t kDigestLength = 16;

Fd open_batch(const std::string& path) {
  if (path != "-") return open_text_file(path, Fault::InvalidRequest);
  return Fd(check(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "read stdin"));
}

// Rejects a compressed or wrongly encoded file once, or each line would get its own error.
void check_encoding(std::string_view start, std::string_view label) {
  if (start.starts_with("\x1f\x8b"))
    refuse(label, " is compressed; unpack it, as in `zcat FILE | cloche batch -`");
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ||
      start.find('\0') != std::string_view::npos) {
    refuse(label, " is UTF-16 or binary; save it as UTF-8, as with `iconv -f UTF-16 -t UTF-8`");
  }
  if (trim(start).starts_with('['))
    refuse(label, " is a JSON list; put one request on each line, as with `jq -c '.[]'`");
}

std::vector<std::string> cases_from(const Field& field) {
  const auto* items = field.value.if_array();
  if (items == nullptr) field.expected("a list with the stdin of each case");
  if (items->empty()) refuse("cases is empty; give the stdin of at least one, or leave it out");
  std::vector<std::string> cases;
  for (const auto& item : *items)
    cases.push_back(Field{cat(field.name, '[', cases.size(), ']'), item}.bytes());
  return cases;
}

boost::json::value take_problem(boost::json::object& fields) {
  boost::json::value problem = fields["problem"];
  fields.erase("problem");
  if (problem.is_structured()) Field{"problem", problem}.expected("a string or a number");
  return problem;
}

}  // namespace

Jobs::Jobs(const std::string& path, RunSpec defaults, Language language, Ceilings ceilings,
           const std::string& output)
    : label_(path == "-" ? "stdin" : quote(path)),
      file_(open_batch(path)),
      size_(status_of(file_.get()).st_size),
      lines_(file_.get(), kLongestRequest),
      defaults_(std::move(defaults)),
      language_(language),
      ceilings_(std::move(ceilings)),
      options_(defaults_, {path.empty() ? "-" : path, output.empty() ? "-" : output}) {}

Task<std::optional<Job>> Jobs::next() {
  while (next_case_ == cases_.size()) {
    const std::optional<Line> line = co_await lines_.next();
    if (!line) co_return std::nullopt;
    const std::string_view text = without_bom(line->text);
    if (line->number == 1) check_encoding(text, label_);
    if (!trim(text).empty() || line->is_too_long) take(*line, trim(text));
  }
  Job job = current_;
  if (!job.label.at("case").is_null()) job.label["case"] = next_case_;
  job.input = std::move(cases_[next_case_++]);
  const uint64_t done = start_ + ((end_ - start_) * next_case_ / cases_.size());
  if (size_ > 0) job.part_done = static_cast<double>(done) / static_cast<double>(size_);
  co_return job;
}

void Jobs::take(const Line& line, std::string_view text) {
  // How much was kept of a long line depends on how it was read.
  const std::string digest =
      digest_of(cat(defaults_.exec.code, '\n', line.is_too_long ? "" : text));
  current_ = {.label = {{"version", kFormatVersion},
                        {"line", line.number},
                        {"case", nullptr},
                        {"digest", digest.substr(0, kDigestLength)}}};
  cases_.assign(1, "");
  next_case_ = 0;
  start_ = line.start;
  end_ = line.end;
  try {
    if (line.is_too_long) {
      fail(Fault::TooLarge, "the line is longer than ", kLongestRequest / kMiB,
           " MB; spread its cases over several lines, or give its files with --upload");
    }
    read_request(parse_object(text));
  } catch (const Error& error) {
    current_.error = error;
  }
  if (current_.spec) current_.label["options"] = options_.of(*current_.spec);
}

void Jobs::read_request(boost::json::object fields) {
  if (const auto* id = fields["id"].if_string()) current_.id = *id;
  const bool has_cases = !fields["cases"].is_null();
  const bool has_tests = fields.contains("tests") && !fields["tests"].is_null();
  if (has_tests && has_cases) refuse("the request has both tests and cases; give one");
  if (has_tests) current_.problem = take_problem(fields);
  if (!has_tests) fields.erase("tests");
  if (has_cases) {
    cases_ = cases_from({"cases", fields["cases"]});
    current_.label["case"] = 0;
    if (!fields["stdin"].is_null()) refuse("the request has both stdin and cases; give one");
  }
  fields.erase("cases");
  RunSpec defaults = defaults_;
  if (fields["code"].is_null() && !defaults.exec.code.empty()) {
    fields["code"] = bytes_to_json(defaults.exec.code);
  } else {
    defaults.sandbox.language = language_;
  }
  const auto whole = std::make_shared<JudgeSpec>();
  RunSpec& run = whole->run;
  if (has_tests) {
    *whole = judge_from(fields, std::move(defaults), ceilings_);
  } else {
    run = run_from(fields, std::move(defaults), ceilings_);
  }
  const std::string& image = run.sandbox.image;
  // A recipe runs as a script on the host, and a batch may have come from anywhere.
  if (image::is_recipe(image) && image != defaults_.sandbox.image)
    refuse("a line cannot name the recipe ", quote(image), "; give it with --image, or build it");
  if (!has_cases) cases_[0] = std::move(run.exec.input);
  current_.spec = {whole, &run};
  if (has_tests) current_.judged = whole;
}

}  // namespace cloche::cli
