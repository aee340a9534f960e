// A client of QEMU's control protocol. It reads only while awaiting an answer, up to a size limit.
#pragma once

#include <boost/json/object.hpp>

#include "base/fd.h"
#include "io/async.h"

namespace cloche::backend::qemu {

class Qmp {
 public:
  explicit Qmp(Fd socket);

  // Sends a command without waiting; `arguments` is JSON. `fd`, if given, goes along with it.
  void send(std::string_view command, std::string_view arguments = "{}", int fd = -1);
  // Waits for the answers to all that was sent, and returns the last. Throws at any error.
  Task<boost::json::object> answer();
  Task<> until_event(std::string name);

 private:
  Task<boost::json::object> receive();

  Fd socket_;
  std::string input_;
  int unanswered_ = 0;
};

}  // namespace cloche::backend::qemu
