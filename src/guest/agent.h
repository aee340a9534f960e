// The guest agent's event loop, which handles the host's messages and drives the jobs.
#pragma once

#include <list>
#include <memory>

#include "guest/channel.h"
#include "guest/exec/interpreter.h"
#include "guest/exec/job.h"
#include "guest/judge/cases.h"
#include "guest/net/network.h"
#include "guest/session/session.h"
#include "guest/sudo/listener.h"

namespace cloche::guest {

class Agent {
 public:
  Agent();

  // Returns only by throwing, after it has tried to tell the host why.
  [[noreturn]] void serve();

 private:
  void run_once();
  void read_messages();
  void flush();
  void reap_children();
  void kill_code();
  void acknowledge();
  Session& session();
  std::vector<std::string> network_variables();
  // Null if the job has finished.
  [[nodiscard]] Job* find_job(wire::JobId id) const;

  void handle(const wire::Hello& message);
  void handle(const wire::Mount& message);
  void handle(const wire::Enter& message);
  void handle(const wire::Limits& message);
  void handle(const wire::Prepare& message);
  void handle(const wire::Quiesce& message);
  void handle(const wire::FindConnecting& message);
  void handle(const wire::Attach& message);
  void handle(const wire::Connect& message);
  void handle(const wire::Preload& message);
  void handle(wire::Run message);
  void handle(const wire::Unpack& message);
  void handle(const wire::Pack& message);
  void handle(const wire::PackSystem& message);
  void handle(const wire::SaveFiles& message);
  void handle(const wire::RestoreFiles& message);
  void handle(const wire::List& message);
  void handle(const wire::ActOnPath& message);
  void handle(const wire::Open& message);
  void handle(const wire::Cell& message);
  void handle(const wire::Spawn& message);
  void handle(const wire::Resize& message);
  void handle(const wire::Accept& message);
  void handle(const wire::Collect& message);
  void handle(const wire::Install& message);
  void handle(const wire::AwaitEgress& message);
  void handle(const wire::EgressDecision& message);
  void handle(const wire::Dial& message);
  void handle(const wire::Stop& message);
  void handle(const wire::LimitCpu& message);
  void handle(const wire::Postpone& message);
  void handle(const wire::FindProcesses& message);
  void handle(const wire::Reset& message);

  Channel channel_;
  Fd child_signals_;
  wire::Mux mux_{wire::kLargestHostMessage};
  bool has_handshake_ = false;
  bool may_have_zombies_ = false;
  std::optional<Clock::time_point> quiesced_since_;  // From Quiesce until the next Hello.
  std::unique_ptr<ResourceController> controller_;
  std::optional<Interpreter> prepared_;
  std::vector<std::string> source_files_;  // The files that hold the code.
  std::optional<Cases> cases_;
  std::optional<Session> session_;
  std::optional<Network> network_;
  std::optional<sudo::Listener> sudo_;
  std::list<std::unique_ptr<Job>> jobs_;
};

}  // namespace cloche::guest
