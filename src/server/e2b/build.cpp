#include "server/e2b/build.h"

#include "api/json/requests.h"
#include "api/validation.h"
#include "base/hash.h"
#include "base/scope_exit.h"
#include "image/reference.h"
#include "sandbox/transfer.h"
#include "server/e2b/network.h"
#include "session/saved/files.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr size_t kLargestLog = kMiB;
constexpr size_t kLongestLogLine = 4 * kKiB;
constexpr int64_t kBuildDiskFactor = 4;  // Times the free disk that a sandbox gets.
// To cache a step is to copy all changes so far. Large ones are copied only after slow steps.
constexpr double kCheapChanges = 64 * kMiB, kChangesPerSecond = 10 * kMiB;

// As Docker's COPY: a folder's entries go into the destination, and so do several files.
constexpr const char* kCopy = R"sh(set -e
source=$1 destination=$2 owner=$3 mode=$4
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
tar -xo${5}f - -C "$files"
[ -z "$mode" ] || find "$files" -mindepth 1 ! -type l -exec chmod "$mode" {} +
case $owner in *:*) ;; *) owner=$owner:$(id -g "$owner" 2> /dev/null || echo "$owner") ;; esac
chown -hR "$owner" "$files"
make_folder() { [ -d "$1" ] || { mkdir -p "$1" && chown "$owner" "$1"; }; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
IFS=
if exists "$files/$source"; then set -- "$files/$source"; else set -- "$files"/$source; fi
exists "$1" || { echo "nothing matches $source" >&2; exit 1; }
[ $# = 1 ] || destination=$destination/
for each; do
  if [ -d "$each" ] && [ ! -L "$each" ]; then
    make_folder "$destination"
    for entry in "$each"/* "$each"/.[!.]* "$each"/..?*; do
      if exists "$entry"; then cp -a "$entry" "$destination/"; fi
    done
  else
    make_folder "${destination%/*}/"
    cp -a "$each" "$destination"
  fi
done)sh";
constexpr const char* kMakeFolder = R"([ -d "$1" ] || { mkdir -p "$1" && chown "$2" "$1"; })";

bool changes_files(const Step& step) { return step.type != "ENV" && step.type != "USER"; }

std::string argument(const Step& step, size_t index) {
  return index < step.args.size() ? step.args[index] : "";
}

// The key of each step depends on all those before it.
std::vector<store::Key> keys_of(const Plan& plan, std::string inputs) {
  std::vector<store::Key> keys;
  for (const Step& step : plan.steps) {
    inputs = digest_of(cat(inputs, step.type, to_text(array_of(step.args)), step.files_hash));
    keys.push_back({"build", inputs, printable(cat(step.type, ' ', join(step.args, " ")), 80)});
  }
  return keys;
}

}  // namespace

store::Key upload_key(std::string_view owner, std::string_view files_hash) {
  return {"build", cat("upload ", owner, ' ', files_hash), cat("files of the key ", owner)};
}

Task<> Build::run(Service& service, Caller caller, Plan plan) {
  caller_ = std::move(caller);
  const std::function<bool()> is_admitted = [&] {
    return service.access.caller_named(caller_.tenant.name).has_value();
  };
  try {
    co_await either(build(service, std::move(plan)), service.until_revoked(is_admitted));
    status = "ready";
  } catch (const std::exception& failure) {
    error = as_error(failure).what();
    status = "error";
  }
}

Task<std::shared_ptr<Session>> Build::open(Service& service, const Template& source,
                                           const std::string& image) {
  json::object fields = request_for(source, caller_.ceilings);
  for (const auto& field : NetworkRequest().policy(caller_.ceilings))
    fields[field.key()] = field.value();
  fields["id"] = "build of " + made.name;
  SessionSpec spec = session_from(fields, caller_.ceilings);
  spec.sandbox.image = image;
  auto session = co_await service.sessions.open(std::move(spec), caller_.tenant, *this);
  service.audit.record("opened", session->info());
  co_return session;
}

Task<> Build::build(Service& service, Plan plan) {
  const OwnImages images(service.engine, caller_);
  const Templates templates(service.engine, caller_);
  if (image::is_reference(plan.image)) co_await images.pull_if_missing(plan.image, progress());
  const int64_t free_mb = made.free_disk_mb.value_or(caller_.ceilings.e2b_disk_mb);
  const Template builder{.cpus = made.cpus,
                         .memory_mb = made.memory_mb,
                         .free_disk_mb = kBuildDiskFactor * free_mb,
                         .image = plan.image,
                         .changes_mb = plan.changes_mb};
  std::shared_ptr<Session> session;
  const ScopeExit leave([&] {
    if (session) session->close("its build has ended");
  });
  session = co_await open(service, builder, plan.image);
  Fd changes;
  co_await run_steps(service, *session, plan, changes);

  step = "finalize";
  const store::Entry base = session->sandbox().hardware().image;
  session->close("its build has ended");
  co_await session->until_gone();
  // Under a tag of its own, it can be tried without replacing what works. That makes its snapshot.
  note("Starting the template");
  made.created = unix_seconds();
  Template trial = made;
  trial.tag = made.build_id;
  co_await templates.keep(trial, base, changes.get());
  const ScopeExit remove_trial([&] {
    try {
      templates.remove(trial);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its owner has deleted it.
    }
  });
  const std::string trial_image = images.kept_name(trial.image);
  session = co_await open(service, trial, trial_image);
  co_await start_services(*session, made.defaults, caller_.ceilings);
  for (const std::string& tag : tags) co_await templates.copy(trial, tag);
}

// Saving the changes ends whatever a step has left running, as Docker does.
Task<> Build::run_steps(Service& service, Session& session, const Plan& plan, Fd& changes) {
  store::Store& cache = service.engine.library().cache();
  SessionSandbox& sandbox = session.sandbox();
  const auto keys =
      keys_of(plan, cat(caller_.tenant.name, ' ', sandbox.hardware().image.id(),
                        to_text(to_json(Defaults{made.defaults.user, made.defaults.cwd})),
                        to_text(object_of(made.env))));
  size_t cached = 0;
  for (size_t index = 0; index < keys.size() && !plan.steps[index].is_forced; ++index) {
    const auto entry = cache.find(keys[index]);
    if (!entry) continue;
    changes = reopen(entry->file(image::kChanges));
    cached = index + 1;
  }
  if (changes) co_await sandbox.use(send_saved_files(sandbox.link(), changes.get()));

  bool is_saved = static_cast<bool>(changes);
  auto last_save = Clock::now();
  for (size_t index = 0; index < keys.size(); ++index) {
    const Step& current = plan.steps[index];
    step = cat(index + 1);
    note(cat(index < cached ? "CACHED " : "", '[', step, '/', keys.size(), "] ", current.type, ' ',
             join(current.args, " ")));
    co_await apply_settings(session, current);
    if (index < cached || !changes_files(current)) continue;
    co_await change_files(service, session, current);
    const auto size = static_cast<double>(changes ? cloche::status_of(changes.get()).st_size : 0);
    is_saved = size <= kCheapChanges + (kChangesPerSecond * in_seconds(Clock::now() - last_save));
    if (!is_saved) continue;
    co_await sandbox.use(assign(changes, files_of_running(sandbox)));
    store::Files files;
    files[image::kChanges] = reopen(changes.get());
    if (store::size_of(files) <= cache.capacity_for_builds())
      co_await cache.put(keys[index], std::move(files));
    last_save = Clock::now();
  }
  if (!is_saved) co_await sandbox.use(assign(changes, files_of_running(sandbox)));
}

Task<> Build::apply_settings(Session& session, const Step& current) {
  Defaults& defaults = made.defaults;
  if (current.type == "USER") defaults.user = argument(current, 0);
  if (current.type == "WORKDIR")
    defaults.cwd = wire::in_guest(argument(current, 0), folders_of(defaults, defaults.user));
  check_login({.root = true, .user = defaults.user, .cwd = defaults.cwd});
  if (current.type != "ENV") co_return;
  auto env = made.env;
  for (size_t at = 0; at + 1 < current.args.size(); at += 2) {
    std::string value = co_await expand(session, current.args[at + 1]);
    env[current.args[at]] = std::move(value);
    session_from(request_for({.env = env}, caller_.ceilings), caller_.ceilings);
  }
  made.env = std::move(env);
}

// Only the sandbox knows the variables of its image.
Task<std::string> Build::expand(Session& session, const std::string& value) const {
  if (value.find('$') == std::string::npos) co_return value;
  std::string script = "printf %s \"";
  for (size_t at = 0; at < value.size(); ++at) {
    const std::string_view two = std::string_view(value).substr(at, 2);
    if (value[at] == '"' || value[at] == '`' || two == "$(" || (value[at] == '\\' && two != "\\$"))
      script += '\\';
    script += value[at];
  }
  CommandSpec command =
      script_for(session, {.user = "root", .cwd = "/"}, script + '"', caller_.ceilings);
  command.exec.env_vars = made.env;
  command.exec.timeout = 60;
  Streams none;
  Latch never;
  const Result result = co_await session.commands().run(command, none, never);
  if (!result.ok()) refuse("cannot expand ", quote(value), ": ", printable(result.err.bytes()));
  co_return result.out.bytes();
}

Task<> Build::change_files(Service& service, Session& session, const Step& current) {
  const Defaults& defaults = made.defaults;
  const wire::Folders folders = folders_of(defaults, defaults.user);
  if (current.type == "RUN") {
    const Defaults login{
        .user = argument(current, 1).empty() ? defaults.user : argument(current, 1),
        .cwd = defaults.cwd};
    CommandSpec command = script_for(session, login, argument(current, 0), caller_.ceilings);
    command.exec.env_vars = made.env;
    co_return co_await run_command(service, session, std::move(command));
  }
  json::array argv{"sh", "-c", kMakeFolder, "WORKDIR", folders.cwd, defaults.user};
  if (current.type == "COPY") {
    input_ =
        service.engine.library().cache().find(upload_key(caller_.tenant.name, current.files_hash));
    input_offset_ = 0;
    if (!input_)
      refuse("the server does not have the files for ", quote(argument(current, 0)),
             "; build again");
    const std::string destination = argument(current, 1);
    const bool is_folder = destination.ends_with('/') || fs::path(destination).filename() == ".";
    const bool is_gzip = read_at(input_->file("archive"), 0, 2) == "\x1f\x8b";
    argv = {"sh",
            "-c",
            kCopy,
            "COPY",
            argument(current, 0),
            cat(wire::in_guest(destination, folders), is_folder ? "/" : ""),
            argument(current, 2).empty() ? defaults.user : argument(current, 2),
            argument(current, 3),
            is_gzip ? "z" : ""};
  }
  json::object fields{{"argv", std::move(argv)}, {"user", "root"}, {"cwd", "/"}};
  co_await run_command(service, session,
                       command_for(session, defaults, std::move(fields), caller_.ceilings));
}

Task<> Build::run_command(Service& service, Session& session, CommandSpec command) {
  command.exec.timeout = static_cast<double>(caller_.ceilings.max_timeout);
  command.origin.run = new_id();
  Latch never;
  const Result result = co_await session.commands().run(command, *this, never);
  service.record(subject_of(session, command), result);
  input_.reset();
  const std::string notices = notices_in(result, caller_.ceilings);
  const std::string last_lines = '\n' + notices;
  co_await write_output(wire::Stdio::Err, last_lines);
  if (result.ok()) co_return;
  refuse("step ", step, " failed: ",
         result.reason.empty() ? cat("its exit code is ", result.exit_code) : result.reason, ": ",
         printable(cat(trim(result.err.tail(kKiB)), ' ', split(notices, '\n')[0]), 2 * kKiB));
}

void Build::note(std::string_view text) {
  constexpr size_t kCostOfLine = 64;
  if (log_bytes_ > kLargestLog || trim(text).empty()) return;
  text = text.substr(0, kLongestLogLine);
  log_bytes_ += text.size() + kCostOfLine;
  log.push_back({unix_seconds(),
                 log_bytes_ > kLargestLog ? "The rest of the log is left out." : to_utf8(text)});
}

Task<std::string> Build::read_input() {
  co_return input_ ? read_at(input_->file("archive"),
                             std::exchange(input_offset_, input_offset_ + kChunk), kChunk)
                   : "";
}

Task<> Build::write_output(wire::Stdio /*stdio*/, std::string_view bytes) {
  const auto lines = split(partial_line_ += bytes, '\n');
  for (size_t index = 0; index + 1 < lines.size(); ++index) note(lines[index]);
  partial_line_ = std::string(lines.back().substr(0, kLongestLogLine));
  co_return;
}

}  // namespace cloche::server::e2b
