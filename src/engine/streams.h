#pragma once

#include "base/async.h"
#include "wire/archive.h"
#include "wire/messages.h"

namespace cloche {

// Thrown at a download that there is no room for. The rest is left out, and this becomes a warning.
struct TooMuch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A front end's side of a run. Being slow in any of these slows the code, and costs no memory.
class Streams {
 public:
  virtual ~Streams() = default;

  // The next bytes for the code; "" at the end. It is cancelled when the code ends.
  virtual Task<std::string> read_input() = 0;
  virtual Task<> write_output(wire::Stdio stdio, std::string_view bytes) = 0;
  // Gets files and folders that match `download[entry.item]`, named from that pattern's base.
  virtual wire::ArchiveVisitor& downloads() = 0;
  // Follows each piece of the downloads, for a front end that passes them on.
  virtual Task<> flush_downloads() { co_return; }
};

}  // namespace cloche
