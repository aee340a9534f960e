#include "session/saved/files.h"

#include "sandbox/transfer.h"
#include "session/saved/loaded.h"

namespace cloche {
namespace {

// `own_bytes` is disk that was promised to the session, and that it will not need.
Task<> receive_files(const SessionSandbox& session, wire::Link& link, int file,
                     uint64_t own_bytes) {
  Dispatcher& dispatcher = session.dispatcher();
  const uint64_t room = (dispatcher.admission().disk_for(session.owner()) * kMiB) + own_bytes;
  const CheckSize check_size = [&](uint64_t size) {
    dispatcher.checkpoint_store().check_quota(session.owner(), size, "the copy of its files");
    if (size > room) fail(Fault::HostFailure, "the cache's disk has no room for its files");
  };
  co_await receive_saved_files(link, file, check_size);
}

// A new interpreter then finds the restored files, as one does after a restart of any machine.
Task<> fill(Sandbox& sandbox, const SessionSandbox& session, const store::Entry& files,
            const std::map<wire::Registry, store::Entry>& layers) {
  wire::Link& link = sandbox.link();
  link.send(wire::Reset{session.spec().sandbox.language});
  try {
    co_await send_saved_files(link, files.file(kContent));
  } catch (const Error& error) {
    if (error.fault() != Fault::FileError) throw;
    fail(Fault::HostFailure,
         "the session stays saved, but its files could not be restored: ", error.what());
  }
  for (const auto& [registry, layer] : layers) {
    co_await send_layer(link, registry, layer, *sandbox.hardware()->backend,
                        session.engine().library().cache(), session.dispatcher().progress());
  }
  co_await sandbox.quiesce();
}

}  // namespace

Task<std::unique_ptr<Sandbox>> open_copy(const Checkpoint& checkpoint) {
  auto machine = co_await checkpoint.machine->restore();
  auto copy = std::make_unique<Sandbox>(checkpoint.machine->hardware, std::move(machine),
                                        checkpoint.machine);
  copy->link().inherit(checkpoint.link, {});
  co_await copy->handshake();
  co_return copy;
}

Task<Fd> files_of(const SessionSandbox& session, const Checkpoint& checkpoint) {
  const uint64_t size = checkpoint.machine->bytes;
  const Resources held = session.held();
  // A session that was paused earlier holds no memory for the copy to use.
  const auto ticket = session.dispatcher().admission().take(
      session.owner(), {.memory_mb = held.memory_mb > 0 ? 0 : static_cast<int64_t>(size / kMiB)});
  const uint64_t promised = held.disk_mb * kMiB;
  Fd file = session.engine().library().cache().unnamed_file();
  const auto copy = co_await open_copy(checkpoint);
  auto receiving =
      receive_files(session, copy->link(), file.get(), promised - std::min(promised, size));
  co_await followed_by(copy->drive_link(std::move(receiving), Fault::BootFailed), copy->end());
  co_return file;
}

Task<Fd> files_of_running(const SessionSandbox& session) {
  Fd file = session.engine().library().cache().unnamed_file();
  co_await receive_files(session, session.link(), file.get(), session.held().disk_mb * kMiB / 2);
  co_return file;
}

Task<std::unique_ptr<Sandbox>> sandbox_from_files(const SessionSandbox& session, store::Entry files,
                                                  std::map<wire::Registry, store::Entry> layers,
                                                  bool is_cold) {
  Start start = Start::None;
  SandboxSpec spec = session.spec().sandbox;
  spec.cold = spec.cold || is_cold;
  auto sandbox =
      co_await session.engine().start_on(session.shared_hardware(), spec, kNoImports, start);
  co_await sandbox->open_session(session.spec(), &session.gateway());
  co_await sandbox->drive_link(fill(*sandbox, session, files, layers), Fault::BootFailed);
  co_return sandbox;
}

}  // namespace cloche
