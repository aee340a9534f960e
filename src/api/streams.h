#pragma once

#include <boost/json/array.hpp>

#include "api/warning.h"
#include "base/progress.h"
#include "base/text.h"
#include "io/async.h"
#include "wire/archive.h"
#include "wire/messages.h"

namespace cloche {

// Thrown at a download that there is no room for. The remaining downloads are left out.
struct DownloadLimitError : std::runtime_error {
  // `name` is that of the file at which they stopped, if there is one.
  DownloadLimitError(std::string_view name, std::string_view cause)
      : std::runtime_error(
            cat("downloads stopped", name.empty() ? "" : " at " + quote(name), ": ", cause)),
        warning{WarningCode::DownloadsIncomplete, what(), quote(name)} {}

  Warning warning;
};

struct ToolCall {
  uint64_t id = 0;
  std::string name;
  std::string arguments;  // JSON, unless the guest lies.
};

// Input that is all in memory, given out a piece at a time. The bytes must outlive this.
class HeldInput {
 public:
  explicit HeldInput(std::string_view bytes = {}) : bytes_(bytes) {}

  // "" at the end.
  std::string next() {
    std::string piece(bytes_.substr(offset_, kChunk));
    offset_ += piece.size();
    return piece;
  }
  void rewind() { offset_ = 0; }

 private:
  std::string_view bytes_;
  size_t offset_ = 0;
};

struct ExecSpec;
struct Result;

// Programs that take turns in one sandbox. Each finds the files as the first one did.
class Cases {
 public:
  virtual ~Cases() = default;

  // Null if there are no more. The run's streams are then that program's.
  virtual const ExecSpec* begin_case() = 0;
  // Once it returns, the program is killed.
  virtual Task<> until_case_is_unwanted() = 0;
  virtual void end_case(const Result& result) = 0;
};

// A front end's side of a run. Being slow in any of these slows the code, and costs no memory.
class Streams {
 public:
  virtual ~Streams() = default;

  // If there are any, they take the place of the run's one program.
  virtual Cases* cases() { return nullptr; }
  // The next bytes for the code; "" at the end. It is cancelled when the code ends.
  virtual Task<std::string> read_input() { co_return ""; }
  // Goes back to the start of the input, if it can.
  virtual bool rewind_input() { return false; }
  // False if the front end needs only the output that is in the result.
  [[nodiscard]] virtual bool wants_output() const { return true; }
  virtual Task<> write_output(wire::Stdio /*stdio*/, std::string_view /*bytes*/) { co_return; }
  // Gets files and folders that match `downloads[entry.item]`, named from that pattern's base.
  virtual wire::ArchiveVisitor& downloads() { throw std::logic_error("nothing was asked for"); }
  // Follows each piece of the downloads, for a front end that passes them on.
  virtual Task<> flush_downloads() { co_return; }
  // A line about the installation of packages.
  virtual void report_progress(std::string_view /*line*/) {}
  // For a call that has no result to carry its warnings.
  virtual void report_warning(const Warning& /*warning*/) {}
  // The work has been admitted, and its code is about to start.
  virtual void report_start() {
    if (on_start) on_start();
  }
  // A command has started, with this process id in the guest.
  virtual void report_pid(uint32_t /*pid*/) {}
  // Just before the code starts, in the form that a result has them.
  virtual void report_ports(const boost::json::array& /*ports*/) {}
  // Passes on a cell's call of a tool. False if nobody is there to answer.
  virtual Task<bool> call_tool(const ToolCall& /*call*/) { co_return false; }

  std::function<void()> on_start;

  Progress progress() {
    return [this](std::string_view line) { return report_progress(line), true; };
  }
};

}  // namespace cloche
