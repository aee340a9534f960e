// Something that a caller should know about a result. docs/cli.md lists the codes.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace cloche {

enum class WarningCode : uint8_t {
  Advice,
  NoMatch,
  LinkSkipped,
  DownloadsIncomplete,
  ChangedFilesIncomplete,
  DeniedIncomplete,
  VariablesIncomplete,
  DisplayDropped,
  OutputReadSlowly,
  BackgroundKilled,
  ProcessOutOfMemory,
  InterpreterRestarted,
  SandboxKilled,
  PortUnused,
  DiskFull,
  SessionWasPaused,
  RollbackFailed,
  OldPackages,
  InstallNeedsNetwork,
  ImportInterrupted,
  StillRunning,
  StateLost,
  WorkLost,
  NotSavable,
};

inline constexpr auto kWarningNames = std::to_array<std::string_view>({"advice",
                                                                       "no_match",
                                                                       "link_skipped",
                                                                       "downloads_incomplete",
                                                                       "changed_files_incomplete",
                                                                       "denied_incomplete",
                                                                       "variables_incomplete",
                                                                       "display_dropped",
                                                                       "output_read_slowly",
                                                                       "background_killed",
                                                                       "process_out_of_memory",
                                                                       "interpreter_restarted",
                                                                       "sandbox_killed",
                                                                       "port_unused",
                                                                       "disk_full",
                                                                       "session_was_paused",
                                                                       "rollback_failed",
                                                                       "old_packages",
                                                                       "install_needs_network",
                                                                       "import_interrupted",
                                                                       "still_running",
                                                                       "state_lost",
                                                                       "work_lost",
                                                                       "not_savable"});

constexpr std::string_view name_of(WarningCode code) {
  return kWarningNames.at(static_cast<size_t>(code));
}

// True for the warnings that only a reader of the whole result has any use for.
constexpr bool is_minor_warning(std::string_view code) {
  return code == name_of(WarningCode::Advice) ||
         code == name_of(WarningCode::ChangedFilesIncomplete);
}

struct Warning {
  WarningCode code = WarningCode::Advice;
  std::string message;
  // The part of the message that the code or its caller chose, such as the name of a file.
  std::string subject;

  // For a log that must not hold users' data.
  [[nodiscard]] std::string without_subject() const {
    const size_t at = subject.empty() ? std::string::npos : message.find(subject);
    return at == std::string::npos ? message
                                   : std::string(message).replace(at, subject.size(), "'...'");
  }
};

}  // namespace cloche
