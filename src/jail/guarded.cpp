#include "jail/guarded.h"

#include <sys/socket.h>

#include "base/codec.h"
#include "io/event_loop.h"

namespace cloche::jail {

Guarded::Guarded(int helper, Plan plan, const Descriptors& fds, std::vector<std::string> env) {
  plan.fd_count = kFirstGranted + static_cast<int>(fds.granted.size());
  const Fd plan_file = sealed_file("plan", encode(plan));
  SocketPair lifeline = make_socket_pair();
  Command command{.argv = {"cloche-jail", "guard"},
                  .env = std::move(env),
                  .fds = {-1, fds.output, fds.output, plan_file.get(), lifeline.theirs.get(),
                          helper, fds.ready}};
  command.fds.insert(command.fds.end(), fds.granted.begin(), fds.granted.end());
  guard_ = std::make_shared<Child>(command, helper);
  lifeline_ = std::move(lifeline.ours);
}

Guarded::~Guarded() {
  release();
  clean_up_off_thread([guard = std::move(guard_)] { guard->wait(); });
}

// A failure is ignored, because it means that the guard has exited.
void Guarded::keep_awake(bool is_on) const {
  send(lifeline_.get(), is_on ? &kStayAwake : &kMaySleep, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

int Guarded::stop() {
  release();
  return guard_->wait();
}

}  // namespace cloche::jail
