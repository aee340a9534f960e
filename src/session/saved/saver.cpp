#include "session/saved/saver.h"

#include "base/codec.h"
#include "image/library.h"
#include "session/saved/files.h"

namespace cloche {
namespace {

store::Files only_file(Fd file) {
  store::Files files;
  files[kContent] = std::move(file);
  return files;
}

}  // namespace

Saver::Saver(Subject subject, SavedCatalog& catalog, std::unique_ptr<SavedFolder> folder,
             std::function<void()> on_saved)
    : session_(subject),
      catalog_(catalog),
      folder_(std::move(folder)),
      on_saved_(std::move(on_saved)) {
  session_.sandbox.set_storage(*this);
}

// Saving

Task<> Saver::save() {
  if (session_.sandbox.spec().is_detached && !is_current_) co_await explain_failure(save_paused());
}

Task<> Saver::save_files_only() {
  if (session_.sandbox.spec().is_detached) co_await explain_failure(save_running());
}

Task<> Saver::explain_failure(Task<> saving) {
  try {
    if (!folder_) folder_ = catalog_.create(session_.sandbox.owner().name, session_.id);
    co_await std::move(saving);
  } catch (const std::exception& failure) {
    const Error error = as_error(failure);
    fail(error.fault() == Fault::QuotaExceeded ? error.fault() : Fault::HostFailure,
         session_.sandbox.is_paused() ? "the session is paused, but " : "the session ",
         "could not be saved for a restart: ", error.what());
  }
}

SavedRecord Saver::describe() const {
  const SessionSandbox& sandbox = session_.sandbox;
  const Hardware& hardware = sandbox.hardware();
  SavedRecord saved{.id = session_.id,
                    .owner = sandbox.owner().name,
                    .save_id = new_id(),
                    .opened = session_.opened,
                    .saved = unix_seconds(),
                    .spec = sandbox.spec(),
                    .pauses_when_idle = sandbox.pauses_when_idle(),
                    .record = session_.record,
                    .last_command = session_.commands.last_number(),
                    .base_result = sandbox.base_result(),
                    .image = "image-" + hardware.image.id(),
                    .layer = hardware.layer ? layer_name(hardware.layer->id()) : ""};
  saved.base_result.warnings = sandbox.notices();
  return saved;
}

Task<> Saver::save_paused() {
  const SharedCheckpoint checkpoint = session_.sandbox.state().paused_at();
  SavedRecord saved = describe();
  saved.files = "files-" + checkpoint->id;
  if (last_ && last_->files == saved.files) {
    saved.parts[saved.files] = last_->parts.at(saved.files);
  } else {
    Fd file = co_await files_of(session_.sandbox, *checkpoint);
    co_await add_files(saved, std::move(file));
  }
  co_await add_memory(saved);
  co_await commit(std::move(saved));
}

Task<> Saver::save_running() {
  SavedRecord saved = describe();
  saved.files = "files-" + saved.save_id;
  Fd file = co_await files_of_running(session_.sandbox);
  co_await add_files(saved, std::move(file));
  co_await commit(std::move(saved));
}

Task<> Saver::add_files(SavedRecord& saved, Fd file) {
  const store::Files files = only_file(std::move(file));
  co_await off_thread([&] { folder_->add_part(saved.files, files); });
  saved.parts[saved.files] = store::size_of(files);
}

// Commands go on taking their output from the link after a pause, so the two are copied together.
Task<> Saver::add_memory(SavedRecord& saved) {
  SessionSandbox& sandbox = session_.sandbox;
  std::vector<SharedCheckpoint> all = session_.checkpoints.kept();
  HostState state{
      .paused_at = {.id = sandbox.state().paused_at()->id, .link = sandbox.link().state()},
      .transcripts = session_.commands.transcripts()};
  session_.checkpoints.save_to(state.paused_at);
  for (const SharedCheckpoint& checkpoint : all) {
    state.kept.push_back(*checkpoint);
    saved.checkpoints.push_back(checkpoint->id);
  }
  all.push_back(sandbox.state().paused_at());
  saved.checkpoint = state.paused_at.id;
  saved.host_state = "state-" + saved.save_id;
  saved.compatibility = co_await compatibility_of(sandbox.hardware(), catalog_);

  const store::Files state_file = only_file(sandbox.engine().library().cache().unnamed_file());
  co_await off_thread([&] {
    write_all(state_file.at(kContent).get(), encode(state), "to the cache");
    folder_->add_part(saved.host_state, state_file);
    for (const SharedCheckpoint& checkpoint : all)
      folder_->add_part(machine_name(checkpoint->id), checkpoint->machine->files);
  });
  saved.parts[saved.host_state] = store::size_of(state_file);
  for (const SharedCheckpoint& checkpoint : all)
    saved.parts[machine_name(checkpoint->id)] = checkpoint->machine->bytes;
}

// The server's own images cost a key nothing. A key could remove its own, and keep them here.
Task<> Saver::commit(SavedRecord saved) {
  const Hardware& hardware = session_.sandbox.hardware();
  std::map<std::string, store::Entry> shared = {{saved.image, hardware.image}};
  if (hardware.layer) shared[saved.layer] = *hardware.layer;
  const auto add_layers_of = [&](const Record& record) {
    for (const auto& [registry, id] : record.layers) {
      const auto layer = session_.cells.layers().find(id);
      if (layer != session_.cells.layers().end()) shared[layer_name(id)] = layer->second;
    }
  };
  add_layers_of(saved.record);
  for (const SharedCheckpoint& kept : session_.checkpoints.kept()) add_layers_of(kept->record);
  for (const auto& [name, entry] : shared) saved.parts[name] = store::size_of(entry.files());
  if (!image::belongs_to_a_key(saved.spec.sandbox.image)) saved.parts[saved.image] = 0;
  co_await off_thread([&] {
    for (const auto& [name, entry] : shared) folder_->add_part(name, entry);
    folder_->commit(saved);
  });
  last_ = std::move(saved);
  is_current_ = true;
  on_saved_();
  co_await catalog_.refresh(folder_->path());
}

Task<> Saver::update_checkpoints() {
  if (!last_ || session_.sandbox.state().has_ended()) co_return;
  const auto& kept = session_.checkpoints.kept();
  const bool has_new = std::ranges::any_of(kept, [this](const SharedCheckpoint& checkpoint) {
    return std::ranges::count(last_->checkpoints, checkpoint->id) == 0;
  });
  if (has_new && session_.sandbox.is_paused()) co_return co_await explain_failure(save_paused());
  SavedRecord saved = *last_;
  const auto discarded = std::erase_if(saved.checkpoints, [&](const std::string& id) {
    if (std::ranges::count(kept, id, &Checkpoint::id) > 0) return false;
    if (id != saved.checkpoint) saved.parts.erase(machine_name(id));
    return true;
  });
  if (discarded == 0) co_return;
  co_await off_thread([&] { folder_->commit(saved); });
  last_ = std::move(saved);
  co_await catalog_.refresh(folder_->path());
}

Task<> Saver::update_settings() {
  if (session_.sandbox.spec().is_detached) co_await shielded(save_settings());
}

Task<> Saver::save_settings() {
  const SessionState::Transition transition(session_.sandbox.state());
  co_await transition.begin();
  if (!last_ || session_.sandbox.state().has_ended()) co_return;
  SavedRecord saved = *last_;
  saved.spec = session_.sandbox.spec();
  saved.base_result.exposed_ports = session_.sandbox.base_result().exposed_ports;
  co_await off_thread([&] { folder_->commit(saved); });
  last_ = std::move(saved);
}

void Saver::announce_stop() const {
  if (folder_) folder_->set_stopping(true);
}

Task<> Saver::release(bool is_removed) {
  auto folder = std::move(folder_);
  if (!folder) co_return;
  if (!is_removed && last_) co_return folder->set_stopping(false);
  co_await off_thread([&] { folder->remove(); });
  if (last_) co_await catalog_.refresh(folder->path());
}

// Resuming

void Saver::take_over(LoadedSession loaded) {
  SessionSandbox& sandbox = session_.sandbox;
  const SavedRecord& saved = last_.emplace(std::move(loaded.saved));
  is_current_ = is_loaded_ = true;
  session_.cells.layers() = std::move(loaded.layers);
  if (loaded.was_resumed) {
    sandbox.add_notice(
        {WarningCode::WorkLost,
         cat("the session resumed from its save of ", utc_text(static_cast<time_t>(saved.saved)),
             ", after cell ", saved.record.history.count(),
             ", since it stopped without a later one; all later work is lost")});
  }
  SessionState::Transition transition(sandbox.state());
  if (!loaded.memory) {
    session_.record = saved.record;
    session_.commands.load({}, saved.last_command);
    note_lost_memory(loaded.loss);
    return transition.pause_at(std::make_shared<Checkpoint>());
  }
  HostState& state = *loaded.memory;
  for (Checkpoint& kept : state.kept)
    session_.checkpoints.keep(std::make_shared<Checkpoint>(std::move(kept)));
  session_.commands.load(std::move(state.transcripts), saved.last_command);
  state.paused_at.restore_link(sandbox.link());
  session_.checkpoints.restore_from(state.paused_at);
  transition.pause_at(std::make_shared<Checkpoint>(std::move(state.paused_at)));
}

void Saver::note_lost_memory(std::string_view cause) {
  has_memory_ = false;
  const bool lost_checkpoints =
      last_ && session_.checkpoints.kept().size() < last_->checkpoints.size();
  session_.sandbox.add_notice(
      {WarningCode::StateLost,
       cat("the session resumed from its files alone, since ", cause, "; its ",
           lost_checkpoints ? "checkpoints, " : "", "variables and processes are gone")});
}

// gVisor shows only at the handshake whether a restore has worked, which is too late for the
// session's own machine. A first failure may be the host's.
Task<bool> Saver::can_restore_memory() {
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      const auto copy = co_await open_copy(*session_.sandbox.state().paused_at());
      co_await copy->end();
      co_return true;
    } catch (const Error& error) {
      if (error.fault() != Fault::BootFailed && error.fault() != Fault::ChecksumMismatch) throw;
    }
  }
  co_return false;
}

Task<std::optional<SessionSandbox::Replacement>> Saver::replace_lost_memory() {
  if (!(is_loaded_ || is_rebooting_) || !last_) co_return std::nullopt;
  if (has_memory_ && !is_rebooting_) {
    const bool works = co_await can_restore_memory();
    if (works) co_return std::nullopt;
  }
  std::optional<store::Entry> files;
  const std::string name = last_->files;
  co_await off_thread([&] {
    files = folder_->open_part(name);
    if (files && !files->matches_checksums()) files.reset();
  });
  if (!files) throw damage_error(session_.id, "its files are damaged");
  std::map<wire::Registry, store::Entry> layers;
  for (const auto& [registry, id] : session_.record.layers) {
    if (!session_.cells.layers().contains(id))
      throw damage_error(session_.id, "its packages are damaged");
    layers[registry] = session_.cells.layers().at(id);
  }
  const auto sandbox =
      co_await sandbox_from_files(session_.sandbox, *files, std::move(layers), is_rebooting_);
  const auto on_switch = [this, link = sandbox->link().state()] {
    if (has_memory_ && !is_rebooting_) note_lost_memory("its saved memory could not be restored");
    has_memory_ = true;
    is_rebooting_ = false;
    session_.commands.drop_all();
    session_.sandbox.link().inherit(link, {});
    Record& record = session_.record;
    record.lost.merge(std::exchange(record.interpreters, {}));
  };
  auto origin = sandbox->origin();
  co_return SessionSandbox::Replacement{sandbox->exchange(nullptr, nullptr), origin, on_switch};
}

void Saver::reboot_at_resume() {
  if (!is_current_)
    throw Error(Fault::Busy, "another call has woken the session; reboot it again", 1);
  is_rebooting_ = true;
}

Task<> Saver::note_resume() {
  if (last_ && is_current_)
    co_await off_thread([this, &saved = *last_] { folder_->mark_resumed(saved); });
  is_current_ = is_loaded_ = false;
}

}  // namespace cloche
