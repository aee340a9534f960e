// Builds a template: runs its steps in a session, and keeps what they have changed.
//
// The changes after each step go into the cache, so that a later build can start from there.
#pragma once

#include "server/core/service.h"
#include "server/e2b/sandbox.h"

namespace cloche::server::e2b {

struct Step {
  std::string type;  // RUN, COPY, ENV, WORKDIR or USER.
  std::vector<std::string> args;
  std::string files_hash;  // Names the archive that a COPY takes its files from.
  bool is_forced = false;  // Neither it nor a later step comes from the cache.
};

struct Plan {
  std::string image;       // As the library knows it.
  int64_t changes_mb = 0;  // Of that image.
  std::vector<Step> steps;
};

store::Key upload_key(std::string_view owner, std::string_view files_hash);

class Build : private Streams {
 public:
  struct Line {
    double time = 0;  // Unix seconds.
    std::string text;
  };

  // `made` is the template so far. It will have each of `tags`.
  Build(Template made, std::vector<std::string> tags)
      : made(std::move(made)), tags(std::move(tags)) {}

  // It does not throw.
  Task<> run(Service& service, Caller caller, Plan plan);

  Template made;
  const std::vector<std::string> tags;
  std::string_view status = "waiting";  // Then building, and at last ready or error.
  std::string error, step = "base";     // `step` is the current one, or the one that failed.
  std::vector<Line> log;

 private:
  Task<> build(Service& service, Plan plan);
  Task<std::shared_ptr<Session>> open(Service& service, const Template& source,
                                      const std::string& image);
  Task<> run_steps(Service& service, Session& session, const Plan& plan, Fd& changes);
  Task<> apply_settings(Session& session, const Step& current);
  Task<> change_files(Service& service, Session& session, const Step& current);
  Task<std::string> expand(Session& session, const std::string& value) const;
  Task<> run_command(Service& service, Session& session, CommandSpec command);

  void note(std::string_view text);
  Task<std::string> read_input() override;
  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override;
  void report_progress(std::string_view line) override { note(line); }

  Caller caller_;
  std::optional<store::Entry> input_;  // The archive for the current step.
  uint64_t input_offset_ = 0;
  std::string partial_line_;
  size_t log_bytes_ = 0;
};

}  // namespace cloche::server::e2b
