// A session's latest cells, in bounded memory, and the text that sums a session up.
#pragma once

#include <boost/json/object.hpp>
#include <deque>

#include "api/result.h"
#include "api/specs.h"

namespace cloche {

class History {
 public:
  struct Entry {
    uint32_t number;
    Language language;
    Status status;
    InterpreterState state;
    int exit_code;
    Duration duration;
    std::string code;
    std::string outcome;  // One line: why it failed, or else its value.
  };

  History() = default;
  // `count` includes the cells that are no longer among the entries.
  History(std::deque<Entry> entries, uint32_t count);
  static auto fields(auto& self) { return std::tie(self.entries_, self.bytes_, self.count_); }

  void add(const CellSpec& cell, const Result& result);
  [[nodiscard]] uint32_t count() const { return count_; }
  [[nodiscard]] const std::deque<Entry>& entries() const { return entries_; }

 private:
  std::deque<Entry> entries_;
  size_t bytes_ = 0;
  uint32_t count_ = 0;
};

boost::json::object to_json(const History::Entry& cell);

using VariablesByLanguage = std::map<Language, std::vector<Variable>>;

// At most `max_chars` bytes. The last outcome comes first. Old variables are dropped first.
std::string summarize(const History& history, const VariablesByLanguage& variables,
                      const std::vector<Tool>& tools, size_t max_chars);

}  // namespace cloche
