#include "fake_host.h"

#include <sys/socket.h>

#include "base/codec.h"
#include "image/builder.h"

namespace cloche {
namespace {

constexpr Duration kBootTime = 1s;
constexpr Duration kRestoreTime = 100ms;
constexpr Duration kSaveTime = 200ms;

void end_job(FakeGuest& guest, wire::JobId job, wire::Ending ending) {
  guest.mux.close(stream_of(job, wire::Stdio::In));
  guest.mux.send(stream_of(job, wire::Stdio::Out), guest.cells);
  for (const wire::Stdio stdio : wire::kOutputs) guest.mux.finish(stream_of(job, stdio));
  guest.mux.send_message(encode(wire::GuestMessage(wire::Exited{ending})), job);
}

// False if the guest has crashed.
bool handle(FakeGuest& guest, const wire::HostMessage& message, FakeBackend& fake) {
  const auto reply = [&](const wire::GuestMessage& answer, wire::JobId job = 0) {
    guest.mux.send_message(encode(answer), job);
  };
  const auto open_streams = [&](wire::JobId job) {
    guest.mux.open_receiver(stream_of(job, wire::Stdio::In));
    for (const wire::Stdio stdio : wire::kOutputs) guest.mux.open_sender(stream_of(job, stdio));
  };
  const auto execute = [&](wire::JobId job, const std::string& code) {
    open_streams(job);
    reply(wire::Started(), job);
    guest.cells += code;
    if (code == "wait") guest.waiting_job = job;
    if (code == "wait" || code == "crash") return code == "wait";
    end_job(guest, job, code == "overrun" ? wire::Ending::Timeout : wire::Ending::Exited);
    reply(wire::Report(), job);
    return true;
  };
  if (fake.is_stalled) return true;
  if (const auto* run = std::get_if<wire::Run>(&message)) return execute(run->job, run->code);
  if (const auto* cell = std::get_if<wire::Cell>(&message)) return execute(cell->job, cell->code);
  if (const auto* stop = std::get_if<wire::Stop>(&message)) {
    if (guest.waiting_job != stop->job) return true;
    guest.waiting_job.reset();
    end_job(guest, stop->job, wire::Ending::Cancelled);
    reply(wire::Report(), stop->job);
  } else if (const auto* find = std::get_if<wire::FindProcesses>(&message)) {
    open_streams(find->job);
    reply(wire::Exited{.code = static_cast<uint8_t>(fake.has_processes)}, find->job);
  } else if (const auto* action = std::get_if<wire::ActOnPath>(&message)) {
    open_streams(action->job);
  } else if (const auto* pack = std::get_if<wire::Pack>(&message)) {
    open_streams(pack->job);
    for (const wire::Stdio stdio : wire::kOutputs) guest.mux.finish(stream_of(pack->job, stdio));
    reply(wire::Exited(), pack->job);
  } else if (std::holds_alternative<wire::Hello>(message)) {
    guest.mux.resume(encode(wire::GuestMessage(wire::Done())));
  } else if (std::holds_alternative<wire::Preload>(message)) {
    ++fake.preloads;
    reply(wire::Preloaded{fake.side_effect});
  } else if (!std::holds_alternative<wire::Postpone>(message)) {
    reply(wire::Done());
    if (std::holds_alternative<wire::Quiesce>(message)) guest.mux.hold();
  }
  return true;
}

Task<> be_agent(Fd socket, std::shared_ptr<FakeGuest> guest, FakeBackend& fake) {
  while (true) {
    const std::string bytes = co_await read_next(socket.get());
    if (bytes.empty()) co_return;
    guest->mux.feed(bytes);
    while (const auto frame = guest->mux.next_message()) {
      if (!handle(*guest, decode<wire::HostMessage>(frame->payload), fake)) co_return;
    }
    const std::string_view output = guest->mux.output();
    send(socket.get(), output.data(), output.size(), MSG_NOSIGNAL);
    guest->mux.wrote(output.size());
  }
}

}  // namespace

class FakeBackend::Machine : public backend::Machine {
 public:
  Machine(FakeBackend& fake, FakeGuest guest)
      : fake_(fake), guest_(std::make_shared<FakeGuest>(std::move(guest))) {
    SocketPair pair = make_socket_pair();
    channel_ = std::move(pair.ours);
    set_nonblocking(channel_.get());
    fake.agents.start(be_agent(std::move(pair.theirs), guest_, fake));
    fake.machines.push_back(this);
  }
  ~Machine() override { fake_.machines.remove(this); }

  [[nodiscard]] int channel() const override { return channel_.get(); }
  [[nodiscard]] Duration cpu_time() const override { return {}; }
  [[nodiscard]] uint64_t memory_peak_kb() const override { return memory_kb(); }
  [[nodiscard]] bool is_killed_or_stopped() const override { return is_killed; }
  void set_frozen(bool /*frozen*/) override {}
  void set_priority(jail::Priority /*priority*/) override {}
  [[nodiscard]] Duration code_cpu() const override { return {}; }
  [[nodiscard]] bool is_runnable() const override { return guest_->waiting_job.has_value(); }
  [[nodiscard]] uint64_t memory_kb() const override { return fake_.used_mb * kKiB; }
  Task<> end() override { co_return void(fake_.machines.remove(this)); }
  Task<std::string> diagnose() override { co_return ""; }
  [[nodiscard]] bool ran_out_of_memory() override { return false; }

  Task<store::Files> save() override {
    co_await sleep_for(kSaveTime);
    if (fake_.fails_to_save) fail(Fault::BootFailed, "it could not be saved");
    store::Files files;
    write_all((files["number"] = memory_file("number")).get(), cat(fake_.saved.size()),
              "a snapshot");
    fake_.saved.push_back(*guest_);
    co_return files;
  }
  Task<store::Files> copy(const store::Store& /*store*/, uint64_t /*most_bytes*/) override {
    return save();
  }

  bool is_killed = false;

 private:
  FakeBackend& fake_;
  std::shared_ptr<FakeGuest> guest_;
  Fd channel_;
};

Task<std::unique_ptr<backend::Machine>> FakeBackend::boot(backend::Media /*media*/,
                                                          backend::Shape /*shape*/,
                                                          bool /*savable*/) {
  ++boots;
  co_await sleep_for(kBootTime);
  co_return std::make_unique<Machine>(*this, FakeGuest());
}

Task<std::unique_ptr<backend::Machine>> FakeBackend::restore(backend::Media /*media*/,
                                                             backend::Shape /*shape*/,
                                                             const store::Files& snapshot) {
  ++restores;
  co_await sleep_for(kRestoreTime);
  if (failing_restores > 0) {
    --failing_restores;
    fail(Fault::BootFailed, "it could not be restored");
  }
  const size_t number = std::stoul(read_at(snapshot.at("number").get(), 0, kKiB));
  co_return std::make_unique<Machine>(*this, saved.at(number));
}

void FakeBackend::kill_all() {
  for (Machine* machine : machines) machine->is_killed = true;
}

FakeHost::FakeHost() {
  config.images = {.cache_dir = folder / "cache", .data_dir = folder / "data"};
  config.backend = "gvisor";
  config.import_ahead = false;
  config.service.pool = 0;
  config.service.capacity = 4;
  config.service.capacity_memory_mb = 8192;
}

void FakeHost::serve(const std::function<Task<>()>& test) {
  static const std::string helper =
      read_file(fs::read_symlink("/proc/self/exe").replace_filename("cloche-jail"));
  static const std::array<Asset, 4> files = {{{"cloche-jail", helper},
                                              {"default.toml", "version = 1"},
                                              {"build.sh", ""},
                                              {"toolbox.sh", ""}}};
  static const Assets assets{files, "digest"};
  const Progress silence = [](std::string_view /*line*/) { return true; };
  const auto open_fake = [this](std::string_view name, const backend::Host&,
                                const Config&) -> Task<std::unique_ptr<backend::Backend>> {
    if (name != "gvisor") fail(Fault::MissingDependency, "it is not installed");
    auto made = std::make_unique<FakeBackend>();
    fake = made.get();
    co_return made;
  };
  // The probe starts a real process, and so takes real time.
  const auto set_up = [&]() -> Task<> {
    co_await engine->open(open_fake);
    co_await engine->jail()->probe_namespaces();
    const store::Key key = engine->library().release_for(image::own_architecture()).key;
    co_await engine->library().cache().put(key, store::Files());
  };
  engine = std::make_unique<Engine>(config, assets, silence);
  run_to_end(set_up());

  dispatcher = std::make_unique<Dispatcher>(*engine, config, true, silence);
  sessions = std::make_unique<SessionRegistry>(
      *dispatcher, config.images.data_dir,
      SessionListener{[](const Session&, const CommandSpec&, const Result&) {},
                      [](std::string_view, const SessionInfo&, std::string_view) {}});
  const auto when_ready = [&]() -> Task<> {
    co_await sleep_for(1min);
    const bool in_time = co_await within(48h, test());
    EXPECT_TRUE(in_time) << "the test hangs";
  };
  run_to_end(either(when_ready(),
                    both(fake->agents.run(), both(dispatcher->maintain(), sessions->maintain()))),
             Time::Simulated);
}

Task<Result> FakeHost::run(std::string code, SandboxSpec sandbox) {
  const RunSpec spec{std::move(sandbox), {.code = std::move(code), .timeout = 3600}};
  const Tenant tenant{"a"};
  Streams silence;
  Latch never;
  co_return co_await dispatcher->run(spec, tenant, silence, never);
}

Task<std::shared_ptr<Session>> FakeHost::open_session(SessionOptions options, std::string tenant) {
  const SessionSpec spec{std::move(options)};
  const Tenant owner{std::move(tenant)};
  Streams silence;
  co_return co_await sessions->open(spec, owner, silence);
}

Task<std::string> FakeHost::cell(Session& session, std::string code) {
  const CellSpec spec{.exec = {.code = std::move(code), .timeout = 3600}};
  Streams silence;
  Latch never;
  try {
    const Result result = co_await session.cells().run(spec, silence, never);
    co_return result.out.bytes();
  } catch (const Error& error) {
    co_return error.what();
  }
}

Task<std::string> FakeHost::error_in(Task<> task) {
  try {
    co_await std::move(task);
  } catch (const Error& error) {
    co_return error.what();
  }
  co_return "(no error)";
}

}  // namespace cloche
