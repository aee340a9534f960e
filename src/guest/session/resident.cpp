#include "guest/session/resident.h"

#include <unistd.h>

namespace cloche::guest {
namespace {

using wire::Stdio;

std::string folder_name(wire::Language language) {
  constexpr auto kNames = std::to_array({"python", "javascript", "typescript", "shell"});
  return kNames.at(static_cast<size_t>(language));
}

void overwrite(const Fd& file, std::string_view bytes) {
  check(ftruncate(file.get(), 0), "empty a file");
  check(lseek(file.get(), 0, SEEK_SET), "empty a file");
  write_all(file.get(), bytes, "a cell");
}

}  // namespace

wire::Run Resident::order_for(wire::Language language, const std::vector<std::string>& env) {
  return {.language = language, .code = dialect_of(language).resident, .env = env};
}

std::unique_ptr<Group> Resident::group_for(wire::Language language, const Cage& cage) {
  return cage.group(folder_name(language));
}

Resident::Resident(wire::Language language, const std::vector<std::string>& env,
                   std::optional<Interpreter> prepared, const Cage& cage, Background& background)
    : language_(language),
      background_(background),
      folder_(fs::path(kSessionFolder) / folder_name(language)),
      group_(group_for(language, cage)) {
  fs::remove_all(folder_);
  fs::create_directory(folder_);
  down_ = make_fifo("down", O_RDWR);
  up_ = make_fifo("up", O_RDWR);
  renew_outputs();
  notes_ = write_as_user(folder_ / "notes", "");
  input_ = write_as_user(folder_ / "in", "");
  code_ = write_as_user(folder_ / "cell", "");
  write_as_user(folder_ / "scratch", "");

  if (prepared) {
    group_->enter(prepared->process.pid);
    Interpreter released = release_interpreter(std::move(prepared), order_for(language, env), cage);
    program_files_ = released.survey.ignored();
    process_ = std::move(released.process);
  } else {
    const Dialect dialect = dialect_of(language);
    auto argv = dialect.command;
    write_file(argv.emplace_back(folder_ / ("main" + dialect.entry_suffix)), dialect.resident);
    process_ = spawn([&] { return execute(argv, env); },
                     [&] {
                       group_->enter(0);
                       cage.restrict(0);
                     });
  }
  process_.in.close();
  statm_ = open_file(cat("/proc/", process_.pid, "/statm"), O_RDONLY);
}

// What it started may live on, and write.
Resident::~Resident() {  // NOLINT(bugprone-exception-escape)
  for (Fd* pipe : {&out_.read, &process_.out}) background_.adopt(std::move(*pipe), Stdio::Out);
  for (Fd* pipe : {&err_.read, &process_.err}) background_.adopt(std::move(*pipe), Stdio::Err);
}

Fd Resident::make_fifo(const char* name, int flags) {
  const fs::path path = folder_ / name;
  unlink(path.c_str());
  check(mkfifo(path.c_str(), 0600), "make ", path);
  check(chown(path.c_str(), kUser, kUser), "hand over ", path);
  return open_file(path, flags | O_NONBLOCK);
}

void Resident::renew_outputs() {
  for (auto [fifo, name, stdio] :
       {std::tuple{&out_, "out", Stdio::Out}, {&err_, "err", Stdio::Err}}) {
    background_.adopt(std::move(fifo->read), stdio);
    fifo->read = make_fifo(name, O_RDONLY);
    fifo->write = open_file(folder_ / name, O_WRONLY | O_NONBLOCK);
  }
  has_new_outputs_ = true;
}

void Resident::wait_until_ready() {
  // Its first pipes close when it goes. gVisor has no pidfd to tell that.
  std::array<pollfd, 2> events = {{{up_.get(), POLLIN, 0}, {process_.err.get(), 0, 0}}};
  poll(events.data(), events.size(), wire::kStartAllowanceSeconds * 1000);
  listen();
  for (const auto& name : std::exchange(program_files_, {})) unlink(path_in_home(name).c_str());
}

void Resident::advance_idle(Poller& poller) {
  background_.borrow(out_.read, Stdio::Out, poller);
  background_.borrow(err_.read, Stdio::Err, poller);
}

void Resident::submit(const wire::Cell& order) {
  const bool is_in_file = language_ == wire::Language::Shell;
  if (is_in_file) overwrite(code_, order.code);
  if (std::exchange(has_input_, !order.input.empty()) || has_input_) overwrite(input_, order.input);
  std::string message = cat(order.number, '\0', std::exchange(has_new_outputs_, false) ? "o" : "",
                            has_input_ ? "i" : "", has_new_packages ? "p" : "",
                            has_twins ? "r" : "", '\0', order.env.size(), '\0');
  for (const auto& entry : order.env) message += entry + '\0';
  message += is_in_file ? cat('0', '\0') : cat(order.code.size(), '\0', order.code);
  has_stopped_ = false;
  exit_code_.reset();
  sent_size_ = message.size();
  unsent_ = std::move(message);
}

// If the code has filled the FIFO, the cell times out.
void Resident::feed(Poller& poller) {
  if (unsent_.empty()) return;
  unsent_.erase(0, std::max<ssize_t>(write(down_.get(), unsent_.data(), unsent_.size()), 0));
  if (!unsent_.empty()) poller.watch(down_.get(), POLLOUT, [] {});
}

bool Resident::withdraw() {
  unsent_.insert(0, read_some(down_.get()).value_or(""));
  if (unsent_.size() < sent_size_) return false;
  unsent_.clear();
  has_new_outputs_ = true;  // It may not have heard.
  return true;
}

void Resident::tidy(bool is_shared) {
  is_busy = false;
  if (lseek(notes_.get(), 0, SEEK_END) > 0) overwrite(notes_, "");
  if (is_shared) renew_outputs();
}

void Resident::listen() {
  heard_ += read_some(up_.get(), kKiB).value_or("");
  const auto lines = split(heard_, '\n');
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    if (lines[i] == "stopped") has_stopped_ = true;
    if (const auto code = parse_number<uint8_t>(lines[i])) {
      exit_code_ = code;
      has_new_packages = has_twins = false;
    }
    if (lines[i] == "ready" && !std::exchange(is_ready_, true)) {
      background_.adopt(std::move(process_.out), Stdio::Out);
      background_.adopt(std::move(process_.err), Stdio::Err);
    }
  }
  heard_ = std::string(lines.back().substr(0, kKiB));
}

int Resident::output(Stdio stdio) const {
  if (stdio == Stdio::Notes) return notes_.get();
  if (!is_ready_) return (stdio == Stdio::Out ? process_.out : process_.err).get();
  return (stdio == Stdio::Out ? out_ : err_).read.get();
}

uint64_t Resident::memory_kb() const {
  std::array<char, 128> text{};
  if (pread(statm_.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
  const auto fields = split(text.data(), ' ');
  const uint64_t pages = fields.size() > 1 ? parse_number<uint64_t>(fields[1]).value_or(0) : 0;
  return pages * getpagesize() / kKiB;
}

}  // namespace cloche::guest
