// Turns the lines of a batch into jobs, one at a time.
#pragma once

#include <boost/json/object.hpp>
#include <memory>

#include "api/specs.h"
#include "cli/batch/file_lines.h"
#include "cli/batch/options_digest.h"

namespace cloche::cli {

struct Job {
  // How its result starts: `version`, `line`, `case`, `digest` and `options`. They tell whether an
  // old result is this job's.
  boost::json::object label;
  std::string id;
  std::shared_ptr<const RunSpec> spec;      // Null if `error` is set.
  std::shared_ptr<const JudgeSpec> judged;  // Set if the line has tests. `spec` is then its run.
  boost::json::value problem;
  std::optional<Error> error;
  std::string input;
  std::optional<double> part_done;  // The fraction of the file read so far. Unset for a pipe.
};

class Jobs {
 public:
  // `path` may be "-". If `defaults` has code, a line need have none. A line's own code is in
  // `language`, unless the line names another.
  Jobs(const std::string& path, RunSpec defaults, Language language, Ceilings ceilings,
       const std::string& output);

  // A bad line gives a job whose `error` is set. Throws only if the file is not JSON Lines at all.
  Task<std::optional<Job>> next();

 private:
  void take(const Line& line, std::string_view text);
  void read_request(boost::json::object fields);

  std::string label_;
  Fd file_;
  uint64_t size_ = 0;
  FileLines lines_;
  RunSpec defaults_;
  Language language_;
  Ceilings ceilings_;
  OptionsDigest options_;

  Job current_;
  std::vector<std::string> cases_;
  size_t next_case_ = 0;
  uint64_t start_ = 0, end_ = 0;
};

}  // namespace cloche::cli
