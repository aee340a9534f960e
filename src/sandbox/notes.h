// Reads a runner's notes into a result. The code may have written them itself, so whatever is
// malformed or too much is dropped, and ends nothing.
#pragma once

#include "api/result.h"

namespace cloche {

class NoteReader {
 public:
  NoteReader(Result& result, size_t max_display_bytes)
      : result_(result), max_display_bytes_(max_display_bytes), display_room_(max_display_bytes) {}

  // False once it wants no more.
  bool feed(std::string_view bytes);

 private:
  bool take_note();
  void take_display(std::string bundle);
  void warn_once(WarningCode code, std::string message, std::string subject = {});

  Result& result_;
  size_t max_display_bytes_, display_room_;
  size_t total_ = 0;
  std::vector<std::string> fields_ = {""};  // The last is not whole yet.
};

}  // namespace cloche
