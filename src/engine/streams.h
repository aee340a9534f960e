#pragma once

#include "base/async.h"
#include "wire/archive.h"
#include "wire/messages.h"

namespace cloche {

// A front end's side of a run. Being slow in any of these slows the code, and costs no memory.
class Streams {
 public:
  virtual ~Streams() = default;

  // The next bytes for the code; "" at the end. It is cancelled when the code ends.
  virtual Task<std::string> read_input() = 0;
  virtual Task<> write_output(wire::Stdio stdio, std::string_view bytes) = 0;
  // Gets files and folders that match `download[entry.item]`, named from that pattern's base.
  virtual wire::ArchiveVisitor& downloads() = 0;
};

}  // namespace cloche
