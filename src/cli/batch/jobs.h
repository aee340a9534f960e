// Turns the lines of a batch into jobs, one at a time.
#pragma once

#include <boost/json/object.hpp>
#include <memory>

#include "cli/batch/options_digest.h"
#include "cli/file_lines.h"
#include "engine/request.h"

namespace cloche::cli {

struct Job {
  // How its result starts: `version`, `line`, `case`, `digest` and `options`. They tell whether an
  // old result is this job's.
  boost::json::object label;
  std::string id;
  std::shared_ptr<const Request> request;  // Null if there is a flaw.
  std::optional<Error> flaw;
  std::string input;
  std::optional<double> part_done;  // Of the file, with this job. A pipe has no known size.
};

class Jobs {
 public:
  // `path` may be "-". If `defaults` has code, a line need have none. One that has its own is in
  // `language`, unless it names another.
  Jobs(const std::string& path, Request defaults, Language language, Ceilings ceilings,
       const std::string& output);

  // A bad line is a job with a flaw. It throws only if the file is not JSON Lines at all.
  Task<std::optional<Job>> next();

 private:
  void take(const Line& line, std::string_view text);
  void read_request(boost::json::object fields);

  std::string label_;
  Fd file_;
  uint64_t size_ = 0;
  FileLines lines_;
  Request defaults_;
  Language language_;
  Ceilings ceilings_;
  OptionsDigest options_;

  Job current_;
  std::vector<std::string> cases_;
  size_t next_case_ = 0;
  uint64_t start_ = 0, end_ = 0;
};

}  // namespace cloche::cli
