// What can be told of a session, whether a server has it or it is only saved.
#pragma once

#include "session/saved/record.h"

namespace cloche {

// It refers to the session or the record that it describes.
struct SessionInfo {
  const std::string& id;
  const std::string& owner;
  const SessionSpec& spec;
  const Record& record;
  const Result& base_result;
  const std::vector<Warning>& notices;
  Duration age{}, idle{};
  bool is_busy = false, is_paused = false, is_saved = false, pauses_when_idle = false;

  // As the caller spelled them.
  [[nodiscard]] std::vector<std::string> packages() const {
    std::vector<std::string> all;
    for (const auto& [registry, texts] : record.packages)
      all.insert(all.end(), texts.begin(), texts.end());
    return all;
  }
};

inline std::string expiry_cause(const SessionSpec& spec) {
  return cat("it expired at the age of ", spec.max_lifetime, " s (max_lifetime)");
}

inline SessionInfo info_of(const SavedRecord& saved) {
  return {.id = saved.id,
          .owner = saved.owner,
          .spec = saved.spec,
          .record = saved.record,
          .base_result = saved.base_result,
          .notices = saved.base_result.warnings,
          .age = from_seconds(unix_seconds() - saved.opened),
          .idle = from_seconds(unix_seconds() - saved.saved),
          .is_paused = true,
          .is_saved = true,
          .pauses_when_idle = saved.pauses_when_idle};
}

}  // namespace cloche
