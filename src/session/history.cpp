#include "session/history.h"

#include <ranges>

#include "api/json/results.h"

namespace cloche {
namespace {

constexpr size_t kMostEntries = 1000;
constexpr size_t kMostHistoryBytes = 2 * kMiB;
constexpr size_t kLongestOutcome = 200;
constexpr size_t kRoomForTheRest = 32;  // For the line that counts what was left out.

std::string outcome_of(const Result& result) {
  if (!result.reason.empty()) return result.reason;
  if (const Exception& error = result.exception; !error.name.empty()) {
    return printable(cat(error.name, ": ", error.message), kLongestOutcome);
  }
  return printable(result.value.value_or(""), kLongestOutcome);
}

std::string_view describe_state(InterpreterState state) {
  if (state == InterpreterState::Lost)
    return "Its interpreter was restarted, and lost its variables. Files remain.\n";
  return state == InterpreterState::RolledBack ? "All that it did was undone.\n" : "";
}

std::string describe_last(const History& history) {
  if (history.entries().empty()) return "No cell has run.\n";
  const History::Entry& last = history.entries().back();
  const bool is_ok = last.status == Status::Exited && last.exit_code == 0;
  return cat("Cell ", last.number, " (", name_of(last.language), ") ",
             is_ok ? "succeeded" : cat("failed with exit code ", last.exit_code),
             last.outcome.empty() ? "" : ": ", last.outcome, '\n', describe_state(last.state));
}

}  // namespace

History::History(std::deque<Entry> entries, uint32_t count)
    : entries_(std::move(entries)), count_(count) {
  for (const Entry& entry : entries_) bytes_ += entry.code.size();
}

void History::add(const CellSpec& cell, const Result& result) {
  entries_.push_back({++count_, cell.language, result.status, result.state, result.exit_code,
                      result.timing.total, cell.exec.code, outcome_of(result)});
  bytes_ += cell.exec.code.size();
  while (entries_.size() > kMostEntries || bytes_ > kMostHistoryBytes) {
    bytes_ -= entries_.front().code.size();
    entries_.pop_front();
  }
}

boost::json::object to_json(const History::Entry& cell) {
  return {{"number", cell.number},       {"language", name_of(cell.language)},
          {"code", to_utf8(cell.code)},  {"status", name_of(cell.status)},
          {"exit_code", cell.exit_code}, {"state", to_json(cell.state)},
          {"outcome", cell.outcome},     {"duration_ms", to_milliseconds(cell.duration)}};
}

std::string summarize(const History& history, const VariablesByLanguage& variables,
                      const std::vector<Tool>& tools, size_t max_chars) {
  std::string text = describe_last(history);
  std::vector<std::string_view> names;
  std::ranges::transform(tools, std::back_inserter(names), &Tool::name);
  if (!tools.empty()) text += cat("Host tools: ", printable(join(names, ", ")), '\n');

  size_t languages_left = variables.size();
  for (const auto& [language, all] : variables) {
    const std::string heading =
        cat("Variables in ", name_of(language),
            all.empty() ? ": unknown, as its interpreter is busy\n" : ":\n");
    const size_t room = (max_chars - std::min(max_chars, text.size())) / languages_left--;
    std::string lines;
    size_t shown = 0;
    for (const auto& [name, type, brief] : std::views::reverse(all)) {
      const std::string line = cat("  ", printable(cat(name, ": ", type, " = ", brief)), '\n');
      if (heading.size() + lines.size() + line.size() + kRoomForTheRest > room) break;
      lines.insert(0, line);
      ++shown;
    }
    text +=
        cat(heading, shown < all.size() ? cat("  (", all.size() - shown, " more)\n") : "", lines);
  }
  if (variables.empty()) text += "There are no variables.\n";
  text.pop_back();
  if (text.size() > max_chars) text.resize(character_start(text, max_chars));
  return text;
}

}  // namespace cloche
