// Writes a batch's results in order, and remembers those of an earlier attempt.
//
// A result that is ready before its turn waits in memory. If the results go to a file, it is also
// kept in the folder FILE.ahead, so that no interruption makes its job run again.
#pragma once

#include <boost/json/object.hpp>
#include <map>

#include "base/fd.h"
#include "cli/file_lines.h"

namespace cloche::cli {

class Results {
 public:
  // Without a path, they go to stdout.
  explicit Results(const std::optional<std::string>& path);

  // To be called for each job in turn. If it gives the job's result, that has been dealt with. It
  // throws InvalidRequest if the file holds anything else in that place, and has then changed
  // nothing.
  Task<std::optional<boost::json::object>> recall(uint64_t turn, const boost::json::object& label);
  void put(uint64_t turn, const boost::json::object& result);
  // Until the results that are waiting take little memory.
  Task<> until_room();

  // Writes. It ends only by cancellation.
  Task<> pump();
  // Waits until all `count` are written.
  Task<> finish(uint64_t count);

  [[nodiscard]] bool can_resume() const { return !ahead_.empty(); }

 private:
  Task<std::optional<boost::json::object>> next_old();
  void hold(uint64_t turn, std::string text);
  void clear_ahead() const;
  [[noreturn]] void refuse_file(std::string_view problem) const;

  std::string label_ = "the output";
  Fd file_;
  fs::path ahead_;
  std::optional<FileLines> old_;  // Until they have all been read.
  bool lacks_break_ = false;
  std::map<uint64_t, std::string> waiting_;
  size_t waiting_bytes_ = 0;
  uint64_t written_ = 0;
  Condition changed_;
};

}  // namespace cloche::cli
