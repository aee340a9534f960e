#include "guest/session/session_interpreter.h"

#include <unistd.h>

#include "guest/exec/environment.h"
#include "guest/exec/shebang.h"

namespace cloche::guest {
namespace {

using wire::Stdio;

std::string folder_name(const InterpreterName& name) {
  constexpr auto kNames = std::to_array({"python", "javascript", "typescript", "shell"});
  return cat(kNames.at(static_cast<size_t>(name.language)), name.context.empty() ? "" : "-",
             name.context);
}

void overwrite(const Fd& file, std::string_view bytes) {
  check(ftruncate(file.get(), 0), "empty a file");
  check(lseek(file.get(), 0, SEEK_SET), "empty a file");
  write_all(file.get(), bytes, "a cell");
}

std::string quoted_for_shell(std::string_view word) {
  return cat('\'', join(split(word, '\''), R"('\'')"), '\'');
}

// A cell with a shebang is saved as `script`, and bash runs its interpreter on that.
std::string code_for_bash(const std::string& code, const fs::path& script) {
  std::string command;
  for (const auto& word : shebang_of(code)) command += quoted_for_shell(word) + ' ';
  if (command.empty()) return code;
  write_as_user(script, code);
  return cat(has_bash() ? "builtin " : "", "command -- ", command, script.native());
}

// With `command`, a cell's variables last only for it, and a syntax error does not end the shell.
std::string line_for_sh(const wire::Cell& message, const fs::path& folder) {
  if (message.number == 0) return ":\n";
  std::string line;
  for (const std::string_view entry : message.env) {
    const size_t value = entry.find('=') + 1;
    line += cat(entry.substr(0, value), quoted_for_shell(entry.substr(value)), ' ');
  }
  line += cat("command . ", folder / "cell");
  write_as_user(folder / "script.sh", line);
  return cat(". ", folder / "script.sh <", folder / "in >", folder / "out 2>", folder / "err\n");
}

}  // namespace

wire::Run SessionInterpreter::message_for(wire::Language language,
                                          const std::vector<std::string>& env) {
  return {.language = language, .code = profile_of(language).session_program, .env = env};
}

std::unique_ptr<Group> SessionInterpreter::group_for(const InterpreterName& name,
                                                     const ResourceController& controller) {
  return controller.group(folder_name(name));
}

SessionInterpreter::SessionInterpreter(const InterpreterName& name, std::vector<std::string> env,
                                       const std::string& start_folder,
                                       std::optional<Interpreter> prepared,
                                       const ResourceController& controller,
                                       BackgroundOutput& background)
    : language_(name.language),
      background_(background),
      folder_(fs::path(kSessionFolder) / folder_name(name)),
      group_(group_for(name, controller)) {
  fs::remove_all(folder_);
  fs::create_directories(folder_);
  down_ = make_fifo("down", O_RDWR);
  up_ = make_fifo("up", O_RDWR);
  replace_outputs();
  notes_ = write_as_user(folder_ / "notes", "");
  input_ = write_as_user(folder_ / "in", "");
  code_ = write_as_user(folder_ / "cell", "");
  write_as_user(folder_ / "scratch", "");

  if (prepared) {
    group_->enter(prepared->process.pid);
    Interpreter released =
        release_interpreter(std::move(prepared), message_for(language_, env), controller);
    program_files_ = released.scanner.ignored();
    process_ = std::move(released.process);
  } else {
    const LanguageProfile profile = profile_of(language_);
    auto argv = profile.command;
    write_as_user(argv.emplace_back(folder_ / ("main" + profile.entry_suffix)),
                  profile.session_program);
    if (!name.context.empty()) env.push_back(cat("_cloche_folder=", folder_));
    const auto body = [&] {
      if (!start_folder.empty()) enter_folder(start_folder);
      return execute(argv, env);
    };
    process_ = spawn(body, {controller.confinement(*group_)});
  }
  process_.in.close();
  statm_ = open_file(cat("/proc/", process_.pid, "/statm"), O_RDONLY);
}

// Processes that the interpreter started may keep running, and keep writing.
SessionInterpreter::~SessionInterpreter() {  // NOLINT(bugprone-exception-escape)
  for (Fd* pipe : {&out_.read, &process_.out}) background_.adopt(std::move(*pipe), Stdio::Out);
  for (Fd* pipe : {&err_.read, &process_.err}) background_.adopt(std::move(*pipe), Stdio::Err);
}

Fd SessionInterpreter::make_fifo(const char* name, int flags) {
  const fs::path path = folder_ / name;
  unlink(path.c_str());
  check(mkfifo(path.c_str(), 0600), "make ", path);
  Fd fifo = open_file(path, flags | O_NONBLOCK | O_NOFOLLOW);
  give_to_user(fifo);
  return fifo;
}

void SessionInterpreter::replace_outputs() {
  for (auto [fifo, name, stdio] :
       {std::tuple{&out_, "out", Stdio::Out}, {&err_, "err", Stdio::Err}}) {
    background_.adopt(std::move(fifo->read), stdio);
    fifo->read = make_fifo(name, O_RDONLY);
    fifo->write = open_file(folder_ / name, O_WRONLY | O_NONBLOCK | O_NOFOLLOW);
  }
  has_new_outputs_ = true;
}

void SessionInterpreter::wait_until_ready() {
  // The interpreter's original pipes close when it exits. gVisor has no pidfd to wait on.
  std::array<pollfd, 2> events = {{{up_.get(), POLLIN, 0}, {process_.err.get(), 0, 0}}};
  poll(events.data(), events.size(), wire::kStartAllowanceSeconds * 1000);
  read_status();
  for (const auto& name : std::exchange(program_files_, {})) unlink(name.c_str());
}

void SessionInterpreter::advance_idle(Poller& poller) {
  background_.borrow(out_.read, Stdio::Out, poller);
  background_.borrow(err_.read, Stdio::Err, poller);
}

void SessionInterpreter::submit(const wire::Cell& message) {
  const bool is_in_file = language_ == wire::Language::Shell;
  if (is_in_file) overwrite(code_, code_for_bash(message.code, folder_ / "script"));
  if (std::exchange(has_input_, !message.input.empty()) || has_input_)
    overwrite(input_, message.input);
  std::string record = cat(message.number, '\0', std::exchange(has_new_outputs_, false) ? "o" : "",
                           has_input_ ? "i" : "", has_new_packages ? "p" : "",
                           has_clones ? "r" : "", message.is_structured ? "s" : "",
                           message.timeout_us / 1000, '\0', message.env.size(), '\0');
  for (const auto& entry : message.env) record += entry + '\0';
  record += is_in_file ? cat('0', '\0') : cat(message.code.size(), '\0', message.code);
  if (is_in_file && !has_bash()) record = line_for_sh(message, folder_);
  has_stopped_ = false;
  exit_code_.reset();
  sent_size_ = record.size();
  unsent_ = std::move(record);
}

// If the code has filled the FIFO, the cell times out.
void SessionInterpreter::send_pending(Poller& poller) {
  if (unsent_.empty()) return;
  unsent_.erase(0, std::max<ssize_t>(write(down_.get(), unsent_.data(), unsent_.size()), 0));
  if (!unsent_.empty()) poller.watch(down_.get(), POLLOUT, [] {});
}

bool SessionInterpreter::withdraw() {
  unsent_.insert(0, read_some(down_.get()).value_or(""));
  if (unsent_.size() < sent_size_) return false;
  unsent_.clear();
  has_new_outputs_ = true;  // The withdrawn cell may have carried this flag.
  return true;
}

void SessionInterpreter::reset_after_cell(bool is_shared) {
  is_busy = false;
  if (lseek(notes_.get(), 0, SEEK_END) > 0) overwrite(notes_, "");
  if (is_shared) replace_outputs();
}

void SessionInterpreter::read_status() {
  partial_status_ += read_some(up_.get(), kKiB).value_or("");
  const auto lines = split(partial_status_, '\n');
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    if (lines[i] == "stopped") has_stopped_ = true;
    if (const auto code = parse_number<uint8_t>(lines[i])) {
      exit_code_ = code;
      has_new_packages = has_clones = false;
    }
    if (lines[i] == "ready" && !std::exchange(is_ready_, true)) {
      background_.adopt(std::move(process_.out), Stdio::Out);
      background_.adopt(std::move(process_.err), Stdio::Err);
    }
  }
  partial_status_ = std::string(lines.back().substr(0, kKiB));
}

int SessionInterpreter::output(Stdio stdio) const {
  if (stdio == Stdio::Notes) return notes_.get();
  if (!is_ready_) return (stdio == Stdio::Out ? process_.out : process_.err).get();
  return (stdio == Stdio::Out ? out_ : err_).read.get();
}

uint64_t SessionInterpreter::memory_kb() const {
  std::array<char, 128> text{};
  if (pread(statm_.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
  const auto fields = split(text.data(), ' ');
  const uint64_t pages = fields.size() > 1 ? parse_number<uint64_t>(fields[1]).value_or(0) : 0;
  return pages * getpagesize() / kKiB;
}

}  // namespace cloche::guest
