#include "session/saved/loaded.h"

#include "api/validation.h"
#include "base/codec.h"
#include "base/hash.h"

namespace cloche {
namespace {

using Parts = std::map<std::string, store::Entry>;

// A session keeps the size that it was granted, but not what has been forbidden since.
Ceilings policy_in(const Ceilings& ceilings) {
  Ceilings policy = ceilings;
  policy.max_memory_mb = kHighestCeilings.max_memory_mb;
  policy.max_disk_mb = kHighestCeilings.max_disk_mb;
  policy.max_cpus = kHighestCeilings.max_cpus;
  policy.max_guest_connections = kHighestCeilings.max_guest_connections;
  return policy;
}

// The backend that the session had goes before the one that its request would get today.
SandboxSpec usable_spec(const SavedRecord& saved, const Ceilings& ceilings, const Engine& engine) {
  const auto check_usable = [&](const SandboxSpec& spec) {
    validate(spec, policy_in(ceilings));
    engine.backend_for(spec);
    return spec;
  };
  SandboxSpec as_before = saved.spec.sandbox;
  as_before.backend = saved.base_result.isolation.backend;
  try {
    return check_usable(as_before);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  SandboxSpec as_requested = saved.spec.sandbox;
  if (as_requested.backend.empty()) as_requested.backend = default_run(ceilings).sandbox.backend;
  try {
    return check_usable(as_requested);
  } catch (const Error& error) {
    fail(error.fault(), "the session stays saved, but cannot run on this server: ", error.what());
  }
}

store::Entry needed_part(const Parts& parts, const std::string& name, const SavedRecord& saved) {
  const auto found = parts.find(name);
  if (found == parts.end()) throw damage_error(saved.id, cat("its part ", name, " is damaged"));
  return found->second;
}

std::optional<HostState> read_memory(const SavedRecord& saved, const Parts& parts) {
  const auto state = parts.find(saved.host_state);
  if (state == parts.end() || !state->second.matches_checksums() ||
      !parts.contains(machine_name(saved.checkpoint)))
    return std::nullopt;
  auto memory = decode<HostState>(read_all(reopen(state->second.file(kContent)).get()));
  std::erase_if(memory.kept, [&](const Checkpoint& checkpoint) {
    return std::ranges::count(saved.checkpoints, checkpoint.id) == 0 ||
           !parts.contains(machine_name(checkpoint.id));
  });
  return memory;
}

}  // namespace

Task<std::string> compatibility_of(const Hardware& hardware, SavedCatalog& catalog) {
  const std::string build = co_await catalog.build_digest();
  co_return digest_of(cat(build, hardware.backend->isolation().backend,
                          hardware.backend->fingerprint(), hardware.image.id(),
                          hardware.layer ? hardware.layer->id() : "", encode(hardware.size)));
}

Task<LoadedSession> load_session(const SavedFolder& folder, const Tenant& owner,
                                 const Ceilings& ceilings, Dispatcher& dispatcher,
                                 SavedCatalog& catalog) {
  LoadedSession loaded;
  SavedRecord& saved = loaded.saved;
  Parts parts;
  co_await off_thread([&] {
    const std::string text = read_file(SavedFolder::record_in(folder.path()));
    try {
      saved = parse_saved_record(text);
    } catch (const std::exception& failure) {
      throw damage_error(folder.path().filename().native(), as_error(failure).what());
    }
    if (saved.id != folder.path().filename() || saved.owner != owner.name)
      throw damage_error(folder.path().filename().native(), "its record is another session's");
    folder.prune(saved);
    loaded.was_resumed = folder.was_resumed(saved);
    for (const auto& [name, bytes] : saved.parts) {
      if (auto entry = folder.open_part(name)) parts.emplace(name, std::move(*entry));
    }
  });

  std::optional<store::Entry> layer;
  if (!saved.layer.empty()) layer = needed_part(parts, saved.layer, saved);
  const SandboxSpec spec = usable_spec(saved, ceilings, dispatcher.engine());
  loaded.hardware = co_await dispatcher.engine().hardware_for(
      spec, needed_part(parts, saved.image, saved), std::move(layer));
  for (const auto& [name, entry] : parts) {
    if (name == layer_name(entry.id())) loaded.layers[entry.id()] = entry;
  }

  const std::string compatibility = co_await compatibility_of(*loaded.hardware, catalog);
  if (saved.checkpoint.empty()) {
    loaded.loss = "its memory could not be saved";
  } else if (saved.compatibility != compatibility) {
    loaded.loss = "Cloche, the backend or the CPU has changed";
  } else {
    co_await off_thread([&] { loaded.memory = read_memory(saved, parts); });
    if (!loaded.memory) loaded.loss = "its saved memory is damaged";
  }
  if (!loaded.memory) {
    needed_part(parts, saved.files, saved);
    co_return loaded;
  }
  const auto attach_machine = [&](Checkpoint& checkpoint) {
    const std::string name = machine_name(checkpoint.id);
    checkpoint.machine =
        dispatcher.checkpoint_store().load(loaded.hardware, parts.at(name), owner, name);
  };
  attach_machine(loaded.memory->paused_at);
  std::ranges::for_each(loaded.memory->kept, attach_machine);
  co_return loaded;
}

}  // namespace cloche
