// The real engine, scheduler and sessions, on a fake backend and with simulated time.
#pragma once

#include "session/registry.h"
#include "support.h"

namespace cloche {

// What a fake guest remembers, and so what its snapshots hold.
struct FakeGuest {
  wire::Mux mux{wire::kLargestHostMessage};
  std::string cells;  // The code of all that it has run.
  std::optional<wire::JobId> waiting_job;
};

// Its agents speak the real protocol. Each program or cell prints the code of all the cells so far.
// The code "wait" ends only when it is stopped, "overrun" times out, and "crash" ends the guest.
// An action on a path never ends.
class FakeBackend : public backend::Backend {
 public:
  class Machine;

  [[nodiscard]] backend::Capabilities capabilities() const override {
    return {.snapshots = true, .files_in_memory = true};
  }
  [[nodiscard]] Isolation isolation() const override {
    return {"gvisor", {IsolationLayer::Gvisor, IsolationLayer::Namespaces, IsolationLayer::Cgroup}};
  }
  [[nodiscard]] std::string description() const override { return "a fake"; }
  [[nodiscard]] std::string fingerprint() const override { return version; }
  Task<std::unique_ptr<backend::Machine>> boot(backend::Media media, backend::Shape shape,
                                               bool savable) override;
  Task<std::unique_ptr<backend::Machine>> restore(backend::Media media, backend::Shape shape,
                                                  const store::Files& snapshot) override;

  std::string version = "1";
  std::string side_effect;  // Of any imports.
  int failing_restores = 0;
  bool fails_to_save = false;
  bool has_processes = false;
  bool is_stalled = false;  // Its guests answer nothing.
  uint64_t used_mb = 30;    // By each machine.
  int boots = 0, restores = 0, preloads = 0;
  std::list<Machine*> machines;
  std::vector<FakeGuest> saved;
  TaskGroup agents;

  void kill_all();
};

class FakeHost : public testing::Test {
 protected:
  FakeHost();

  // Starts a server's back end from `config`, and runs the test beside it.
  void serve(const std::function<Task<>()>& test);

  Task<Result> run(std::string code, SandboxSpec sandbox = SandboxSpec());
  Task<std::shared_ptr<Session>> open_session(SessionOptions options = kLasting,
                                              std::string tenant = "a");
  // Its stdout, or else the message of the error that it met.
  static Task<std::string> cell(Session& session, std::string code);
  // The message of the Error that the task throws.
  static Task<std::string> error_in(Task<> task);

  static inline const SessionOptions kLasting{.max_lifetime = 86'400};
  TemporaryFolder folder;
  Config config;
  FakeBackend* fake = nullptr;
  std::unique_ptr<Engine> engine;
  std::unique_ptr<Dispatcher> dispatcher;
  std::unique_ptr<SessionRegistry> sessions;
};

}  // namespace cloche
