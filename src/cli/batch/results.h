// Writes a batch's results in order, and remembers those of an earlier attempt.
//
// A result that is ready before its turn waits in memory. If the results go to a file, it is also
// kept in the folder FILE.ahead, so that no interruption makes its job run again.
#pragma once

#include <boost/json/object.hpp>
#include <map>

#include "base/fd.h"
#include "cli/batch/file_lines.h"

namespace cloche::cli {

class Results {
 public:
  // Without a path, the results go to stdout.
  explicit Results(const std::optional<std::string>& path);

  // Call this for each job in order. If it returns an earlier result, the job needs no `put`. If
  // the file holds anything else in that place, it throws InvalidRequest and changes nothing.
  Task<std::optional<boost::json::object>> find_previous(uint64_t index,
                                                         const boost::json::object& label);
  void put(uint64_t index, const boost::json::object& result);
  // Waits until the queued results take little memory.
  Task<> until_room();

  // Writes the queued results in order, until it is cancelled.
  Task<> write_loop();
  // Waits until all `count` are written.
  Task<> finish(uint64_t count);

  [[nodiscard]] bool can_resume() const { return !ahead_.empty(); }

 private:
  Task<std::optional<boost::json::object>> next_previous();
  void enqueue(uint64_t index, std::string text);
  void clear_ahead() const;
  [[noreturn]] void refuse_file(std::string_view problem) const;

  std::string label_ = "the output";
  Fd file_;
  fs::path ahead_;
  std::optional<FileLines> previous_;  // The earlier results, until all have been read.
  bool lacks_newline_ = false;
  std::map<uint64_t, std::string> waiting_;
  size_t waiting_bytes_ = 0;
  uint64_t written_ = 0;
  Condition changed_;
};

}  // namespace cloche::cli
