#pragma once

#include <boost/json/array.hpp>

#include "base/async.h"
#include "base/progress.h"
#include "wire/archive.h"
#include "wire/messages.h"

namespace cloche {

// Thrown at a download that there is no room for. The rest is left out, and this becomes a warning.
struct TooMuch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ToolCall {
  uint64_t id = 0;
  std::string name;
  std::string arguments;  // JSON, unless the guest lies.
};

// A front end's side of a run. Being slow in any of these slows the code, and costs no memory.
class Streams {
 public:
  virtual ~Streams() = default;

  // The next bytes for the code; "" at the end. It is cancelled when the code ends.
  virtual Task<std::string> read_input() { co_return ""; }
  // Goes back to the start of the input, if it can.
  virtual bool rewind_input() { return false; }
  // False if the result's copy will do.
  [[nodiscard]] virtual bool wants_output() const { return true; }
  virtual Task<> write_output(wire::Stdio /*stdio*/, std::string_view /*bytes*/) { co_return; }
  // Gets files and folders that match `download[entry.item]`, named from that pattern's base.
  virtual wire::ArchiveVisitor& downloads() { throw std::logic_error("nothing was asked for"); }
  // Follows each piece of the downloads, for a front end that passes them on.
  virtual Task<> flush_downloads() { co_return; }
  // A line about the installation of packages.
  virtual void report_progress(std::string_view /*line*/) {}
  // Just before the code starts, in the form that a result has them.
  virtual void report_ports(const boost::json::array& /*ports*/) {}
  // Passes on a cell's call of a tool. False if nobody is there to answer.
  virtual Task<bool> call_tool(const ToolCall& /*call*/) { co_return false; }

  Progress progress() {
    return [this](std::string_view line) { return report_progress(line), true; };
  }
};

}  // namespace cloche
