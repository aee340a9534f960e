// A session's latest cells, in bounded memory, and the text that sums a session up.
#pragma once

#include <deque>

#include "engine/result.h"
#include "engine/session/requests.h"

namespace cloche {

class History {
 public:
  struct Entry {
    uint32_t number;
    Language language;
    Status status;
    State state;
    int exit_code;
    Duration duration;
    std::string code;
    std::string outcome;  // One line: why it failed, or else its value.
  };

  void add(const Request& request, const Result& result);
  [[nodiscard]] uint32_t count() const { return count_; }
  [[nodiscard]] const std::deque<Entry>& entries() const { return entries_; }

 private:
  std::deque<Entry> entries_;
  size_t bytes_ = 0;
  uint32_t count_ = 0;
};

using VariablesByLanguage = std::map<Language, std::vector<Variable>>;

// At most `max_chars` bytes. The last outcome comes first, and the oldest variables go first.
std::string summarize(const History& history, const VariablesByLanguage& variables,
                      const std::vector<Tool>& tools, size_t max_chars);

}  // namespace cloche
