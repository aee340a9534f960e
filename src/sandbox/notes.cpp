#include "sandbox/notes.h"

#include <algorithm>

#include "base/text.h"

namespace cloche {
namespace {

constexpr size_t kMostNoteBytes = 20 * kMiB;
constexpr size_t kLongestField = 100 * kKiB;
constexpr size_t kLongestBrief = 512;
constexpr size_t kMostNotedVariables = 200;
constexpr size_t kMostDisplays = 100;
constexpr size_t kCostOfValue = 24;  // Parsed, each takes so many bytes beyond its text.

}  // namespace

bool NoteReader::feed(std::string_view bytes) {
  total_ += bytes.size();
  while (!bytes.empty()) {
    const size_t end = bytes.find('\0');
    const bool is_display = fields_.size() == 2 && fields_[0] == "display";
    const size_t limit = is_display ? display_room_ + 1 : kLongestField;
    std::string& field = fields_.back();
    field += bytes.substr(0, std::min(end, limit - field.size()));
    if (end == std::string_view::npos) break;
    bytes.remove_prefix(end + 1);
    if (!take_note()) return false;
    fields_.emplace_back();
  }
  return total_ <= kMostNoteBytes;
}

// Empties `fields_` if they make a whole note. False if they never will.
bool NoteReader::take_note() {
  const std::string kind = fields_[0];
  const bool is_short =
      kind == "value" || kind == "display" || kind == "interrupted_import" || kind == "running";
  if (!is_short && kind != "exception" && kind != "variable") return false;
  if (fields_.size() < (is_short ? 2 : 4)) return true;

  auto fields = std::exchange(fields_, {});
  if (kind == "value") {
    result_.value = std::move(fields[1]);
  } else if (kind == "display") {
    take_display(std::move(fields[1]));
  } else if (kind == "interrupted_import") {
    const std::string name = quote(fields[1]);
    warn_once(WarningCode::ImportInterrupted,
              cat("the import of ", name,
                  " was stopped half-way, so it may be broken until the "
                  "interpreter restarts; call reset(), or run os._exit(0) in a cell"),
              name);
  } else if (kind == "running") {
    const std::string work = printable(fields[1]);
    warn_once(WarningCode::StillRunning,
              cat("still running after the cell: ", work, "; later output is background output"),
              work);
  } else if (kind == "exception") {
    result_.exception = {std::move(fields[1]), std::move(fields[2]), std::move(fields[3])};
  } else if (result_.variables.size() < kMostNotedVariables) {
    const auto brief = [&](size_t at) { return fields[at].substr(0, kLongestBrief); };
    result_.variables.push_back({brief(1), brief(2), brief(3)});
  } else {
    warn_once(WarningCode::VariablesIncomplete,
              cat("variables has only the first ", kMostNotedVariables));
  }
  return true;
}

void NoteReader::take_display(std::string bundle) {
  const size_t values = std::ranges::count_if(bundle, [](char c) { return c == ',' || c == '['; });
  const size_t cost = bundle.size() + (kCostOfValue * values);
  if (bundle.empty() || cost > display_room_ || result_.displays.size() == kMostDisplays) {
    return warn_once(WarningCode::DisplayDropped,
                     cat("some displays were left out: the limit is ", kMostDisplays, ", and ",
                         max_display_bytes_, " bytes in all; save large ones as files"));
  }
  display_room_ -= cost;
  result_.displays.push_back(std::move(bundle));
}

void NoteReader::warn_once(WarningCode code, std::string message, std::string subject) {
  if (std::ranges::count(result_.warnings, code, &Warning::code) == 0)
    result_.warnings.push_back({code, std::move(message), std::move(subject)});
}

}  // namespace cloche
