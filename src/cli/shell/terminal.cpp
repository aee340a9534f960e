#include "cli/shell/terminal.h"

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>

#include "api/json/values.h"
#include "cli/console.h"
#include "cli/own_process.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;

// While this lives, every key goes to the sandbox, Ctrl-C too.
class RawMode {
 public:
  RawMode() : is_terminal_(tcgetattr(STDIN_FILENO, &usual_) == 0) {
    termios raw = usual_;
    cfmakeraw(&raw);
    if (is_terminal_) tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
  }
  RawMode(const RawMode&) = delete;
  ~RawMode() {
    if (is_terminal_) tcsetattr(STDIN_FILENO, TCSADRAIN, &usual_);
  }

 private:
  termios usual_{};
  bool is_terminal_;
};

json::object terminal_size() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col == 0 || size.ws_row == 0)
    size = {.ws_row = 24, .ws_col = 80};
  return {{"cols", size.ws_col}, {"rows", size.ws_row}};
}

class Relay {
 public:
  Relay(const Client& client, std::string command)
      : client_(client), command_(std::move(command)) {}

  Task<> show_output() const {
    for (bool has_ended = false; !has_ended;) {
      const json::object piece = co_await ask("/read", json::object());
      for (const char* stream : {"stdout", "stderr"}) {
        const std::string bytes = bytes_from_json(piece.at(stream)).value_or("");
        const bool is_read = co_await write_fully(STDOUT_FILENO, bytes);
        if (!is_read) throw BrokenPipe();
      }
      has_ended = piece.at("ended").as_bool();
    }
  }

  // The end of piped input becomes Ctrl-D, which is repeated for a shell that was not yet reading.
  Task<> pass_input() const {
    for (bool has_ended = false;;) {
      std::string keys;
      if (has_ended) co_await sleep_for(500ms);
      if (!has_ended) keys = co_await read_next(STDIN_FILENO);
      has_ended = keys.empty();
      json::object fields;
      fields["stdin"] = bytes_to_json(has_ended ? "\x04" : keys);
      co_await tell("/write", fields);
    }
  }

  Task<> pass_signals(int signals) const {
    json::object hang_up;
    hang_up["signal"] = SIGHUP;
    while (true) {
      co_await until_ready(signals, POLLIN);
      signalfd_siginfo info{};
      check(read(signals, &info, sizeof(info)), "read a signal");
      const bool is_resize = info.ssi_signo == SIGWINCH;
      const json::object fields = is_resize ? terminal_size() : hang_up;
      co_await tell(is_resize ? "/resize" : "/kill", fields);
      hang_up["signal"] = is_resize ? hang_up["signal"] : SIGKILL;  // For a second request to end.
    }
  }

  Task<json::object> ask(const char* verb, const json::object& fields) const {
    return client_.post(command_ + verb, fields);
  }

 private:
  // The command may have just ended, which `show_output` will notice.
  Task<> tell(const char* verb, const json::object& fields) const {
    try {
      co_await ask(verb, fields);
    } catch (const Error& error) {
      if (error.fault() != Fault::FileError) throw;
    }
  }

  const Client& client_;
  std::string command_;
};

}  // namespace

Task<json::object> run_on_terminal(const Client& client, std::string path, json::object request) {
  const Fd signals = watch_signals({SIGWINCH, SIGHUP, SIGTERM});
  request["background"] = true;
  request["terminal"] = terminal_size();
  const json::object started = co_await client.post(path + "/commands", request);
  const Relay relay(client, cat(path, "/commands/", started.at("command").to_number<uint64_t>()));
  const RawMode raw;
  co_await either(relay.show_output(), both(relay.pass_input(), relay.pass_signals(signals.get())));
  json::object waited = co_await relay.ask("/wait", json::object());
  co_return std::move(waited.at("result").as_object());
}

}  // namespace cloche::cli
