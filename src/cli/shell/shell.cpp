// `cloche shell`
#include "api/json/values.h"
#include "api/uploads.h"
#include "api/validation.h"
#include "cli/commands.h"
#include "cli/executor/private_server.h"
#include "cli/run/plan.h"
#include "cli/shell/terminal.h"
#include "image/library.h"
#include "wire/pattern.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;

constexpr const char* kLoginShell = "command -v bash > /dev/null && exec bash -l; exec sh -l";

// Turns an archive into the lines of a session's upload.
class UploadLines : wire::ArchiveVisitor {
 public:
  explicit UploadLines(wire::ArchiveWriter archive) : archive_(std::move(archive)) {}

  // "" at the end.
  std::string next() {
    for (std::string bytes; lines_.empty() && !(bytes = archive_.next()).empty();)
      reader_.feed(bytes);
    return std::exchange(lines_, {});
  }

 private:
  void begin(const wire::Entry& entry) override {
    json::object line{{"path", bytes_to_json('/' + entry.name)},
                      {"size", entry.size},
                      {"executable", entry.executable},
                      {"modified", entry.modified},
                      {"folder", entry.kind == wire::EntryKind::Directory}};
    if (entry.kind == wire::EntryKind::Link) line["link"] = bytes_to_json(entry.link_target);
    lines_ += to_text(line) + '\n';
  }
  void content(std::string_view bytes) override {
    lines_ += to_text(json::object{{"data", bytes_to_json(bytes)}}) + '\n';
  }
  void end() override {}

  wire::ArchiveWriter archive_;
  wire::ArchiveReader reader_{*this};
  std::string lines_;
};

class ShellCommand {
 public:
  explicit ShellCommand(const Context& context)
      : context_(context),
        arguments_(context.arguments),
        progress_(context.console.progress()),
        spec_(shared_spec(arguments_, ceilings_for(context.config))) {
    if (arguments_.language) spec_.sandbox.language = parse_language(*arguments_.language);
    if (arguments_.commit) image::Library::check_name(*arguments_.commit);
    if (arguments_.session) {
      check_id(*arguments_.session, "a session");
      check_session_options();
      check_login({.root = true, .user = spec_.sandbox.user});  // The name goes into a URL.
      return;
    }
    if (arguments_.commit && !arguments_.root) refuse("--commit needs --root; add it");
    std::ranges::copy(context.config.require, std::back_inserter(spec_.sandbox.require));
    validate(spec_, ceilings_for(context.config));
    gather_uploads(spec_);
  }

  Task<int> run() {
    const ServerAndClient reached = co_await reach_server(context_.config, arguments_.quiet);
    client_ = &reached.client;
    int exit_code = 0;
    co_await either(open_session(), assign(exit_code, use_session()));
    co_return exit_code;
  }

 private:
  void check_session_options() const {
    const json::object usual = session_request(RunSpec());
    const json::object given = session_request(spec_);
    for (const auto& [name, value] : given) {
      if (name == "user" || name == "cwd" || name == "env_vars") continue;
      if (const auto* unchanged = usual.if_contains(name);
          unchanged == nullptr || *unchanged != value)
        refuse("--session cannot change a session's ", std::string_view(name),
               "; leave that option out");
    }
  }

  [[nodiscard]] json::object session_request(RunSpec spec) const {
    spec.files = {};
    json::object fields = request_for(spec, arguments_);
    for (const char* name : {"code", "args", "files", "download", "timeout"}) fields.erase(name);
    return fields;
  }

  [[nodiscard]] json::object terminal_request() const {
    json::object fields;
    const json::object run =
        request_for({.sandbox = spec_.sandbox, .exec = spec_.exec}, arguments_);
    for (const std::string_view name : {"timeout", "user", "cwd", "env_vars"}) {
      if (run.contains(name) && (arguments_.session || name == "timeout"))
        fields[name] = run.at(name);
    }
    const auto& argv = arguments_.program_args;
    fields["argv"] = argv.empty() ? json::array{"sh", "-c", kLoginShell} : array_of(argv);
    return fields;
  }

  Task<> on_event(json::object& event) {
    if (event.at("event") == "progress") progress_(event.at("message").as_string());
    if (event.at("event") != "session") co_return;
    session_ = event;
    is_open_.set();
  }

  // A new session lasts as long as this call, which ends only by an error or by cancellation.
  Task<> open_session() {
    const OnEvent handle = std::bind_front(&ShellCommand::on_event, this);
    if (!arguments_.session)
      co_await client_->post("/v1/sessions?hold=true", session_request(spec_), handle);
    const std::string path = "/v1/sessions/" + arguments_.session.value_or("");
    session_ = co_await client_->ask("GET", path);
    for (const json::value& warning : session_.at("warnings").as_array())
      Console::complain("warning: " + printable(warning.as_string(), kKiB));
    is_open_.set();
    co_await forever();
  }

  Task<> upload(const std::string& path) {
    wire::Folders folders{session_.at("cwd").as_string().c_str(),
                          session_.at("home").as_string().c_str()};
    if (arguments_.session) folders.cwd = wire::in_guest(spec_.sandbox.cwd, folders);
    UploadLines lines(gather_uploads(spec_, folders));
    const std::function<std::string()> next = [&] { return lines.next(); };
    std::string target = path + "/upload";
    if (arguments_.session && arguments_.user) target += "?user=" + *arguments_.user;
    co_await client_->call(client_->request_head(target, http::kJsonLines), next);
  }

  Task<int> use_session() {
    co_await is_open_.wait();
    const std::string path = cat("/v1/sessions/", std::string_view(session_.at("id").as_string()));
    for (const json::value& port : session_.at("exposed_ports").as_array())
      Console::complain(cat("port ", port.at("internal").as_int64(), " is at ",
                            std::string_view(port.at("url").as_string())));
    if (spec_.files.has_uploads()) co_await upload(path);
    const json::object result = co_await run_on_terminal(*client_, path, terminal_request());
    if (const auto* reason = result.at("reason").if_string();
        reason != nullptr && result.at("status") != "exited")
      Console::complain(printable(*reason));
    const int exit_code = result.at("exit_code").to_number<int>();
    if (!arguments_.commit) co_return exit_code;
    if (exit_code != 0) {
      Console::complain(cat("nothing was committed, since the exit status is ", exit_code));
      co_return exit_code;
    }
    json::object fields;
    fields["name"] = *arguments_.commit;
    const OnEvent handle = std::bind_front(&ShellCommand::on_event, this);
    co_await client_->post(path + "/commit", fields, handle);
    progress_(cat("the image is ready; use it with --image ", *arguments_.commit));
    co_return 0;
  }

  const Context& context_;
  const Arguments& arguments_;
  Progress progress_;
  RunSpec spec_;
  const Client* client_ = nullptr;
  json::object session_;
  Latch is_open_;
};

}  // namespace

int shell(const Context& context) {
  ShellCommand command(context);
  Latch stop;
  return run_interruptibly(command.run(), stop);
}

}  // namespace cloche::cli
