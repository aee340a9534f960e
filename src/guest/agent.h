// Carries out the host's orders.
#pragma once

#include <list>
#include <memory>

#include "guest/channel.h"
#include "guest/interpreter.h"
#include "guest/job.h"
#include "guest/net/network.h"
#include "guest/session/session.h"

namespace cloche::guest {

class Agent {
 public:
  Agent();

  // Returns only by throwing, after it has tried to tell the host why.
  [[noreturn]] void serve();

 private:
  void turn();
  void read_orders();
  void flush();
  void reap_children();
  void acknowledge();
  Session& session();
  // Null if it is over.
  [[nodiscard]] Job* find_job(wire::JobId id) const;

  void obey(const wire::Hello& order);
  void obey(const wire::Limits& order);
  void obey(const wire::Prepare& order);
  void obey(const wire::Rest& order);
  void obey(const wire::Attach& order);
  void obey(const wire::Connect& order);
  void obey(const wire::Preload& order);
  void obey(wire::Run order);
  void obey(const wire::Unpack& order);
  void obey(const wire::Pack& order);
  void obey(const wire::List& order);
  void obey(wire::Open order);
  void obey(const wire::Cell& order);
  void obey(const wire::Spawn& order);
  void obey(const wire::Accept& order);
  void obey(const wire::Collect& order);
  void obey(const wire::Install& order);
  void obey(const wire::Catch& order);
  void obey(const wire::Verdict& order);
  void obey(const wire::Dial& order);
  void obey(const wire::Stop& order);
  void obey(const wire::LimitCpu& order);
  void obey(const wire::Postpone& order);
  void obey(const wire::FindProcesses& order);
  void obey(const wire::Reset& order);

  Channel channel_;
  Fd child_signals_;
  wire::Mux mux_{wire::kLargestOrder};
  bool greeted_ = false;
  bool may_have_deaths_ = false;                    // That have not been reaped yet.
  std::optional<Clock::time_point> resting_since_;  // From Rest until the next Hello.
  std::unique_ptr<Cage> cage_;
  std::optional<Interpreter> prepared_;
  std::vector<std::string> own_files_;  // In the home, those that hold the code.
  std::optional<Session> session_;
  std::optional<Network> network_;
  std::list<std::unique_ptr<Job>> jobs_;
};

}  // namespace cloche::guest
