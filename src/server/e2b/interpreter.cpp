// E2B's code interpreter. Its executions are the session's cells.
#include "api/json/requests.h"
#include "api/validation.h"
#include "server/e2b/execution_lines.h"
#include "server/e2b/network.h"
#include "server/e2b/request.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;
using In = const Field&;

constexpr Duration kKeepAliveInterval = 5s;
constexpr size_t kMostContexts = 60;
constexpr auto kUsualContexts = std::to_array({"python", "javascript", "typescript", "bash"});

// Passes a cell's output on, in whole characters.
class CellOutput : public Streams {
 public:
  explicit CellOutput(Request& request) : request_(request) {}

  bool has_started = false;

  void report_start() override {
    has_started = true;
    request_.report_start();
  }

  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override {
    const bool is_out = stdio == wire::Stdio::Out;
    std::string& text = (is_out ? out_ : err_) += bytes;
    const size_t whole = size_of_whole_characters(text);
    const std::string line = output_line(is_out ? "stdout" : "stderr", text.substr(0, whole));
    text.erase(0, whole);
    if (whole == 0 || request_.stop.is_set()) co_return;
    const bool is_sent = co_await survives(request_.send(line, http::kJsonLines));
    if (!is_sent) request_.stop.set();
  }

  [[nodiscard]] std::string last_lines(const std::string& notices) const {
    return (out_.empty() ? "" : output_line("stdout", out_)) +
           (err_.empty() && notices.empty() ? "" : output_line("stderr", err_ + notices));
  }

 private:
  Request& request_;
  std::string out_, err_;
};

const char* usual_context_for(const std::string& language) {
  try {
    return kUsualContexts.at(static_cast<size_t>(parse_interpreted_language(language)));
  } catch (const Error&) {
    refuse("Cloche's code interpreter does not have the language ", quote(language), "; choose ",
           join(kUsualContexts, ", "));
  }
}

std::vector<Context> contexts_of(const Session& session) {
  std::vector<Context> all;
  all.reserve(kUsualContexts.size());
  for (const char* name : kUsualContexts) all.push_back({name, name, session.spec().folders.cwd});
  std::ranges::move(Annotation::of(session.spec()).contexts, std::back_inserter(all));
  return all;
}

Context context_named(const Session& session, const std::string& id) {
  const auto all = contexts_of(session);
  const auto found = std::ranges::find(all, id, &Context::id);
  if (found == all.end())
    fail(Fault::NotFound, "the sandbox has no context ", quote(id), "; create one");
  return *found;
}

// As the session calls it.
std::string own_name_of(const Context& context) {
  return context.id == context.language ? "" : context.id;
}

json::object describe_context(const Context& context) {
  return {{"id", context.id}, {"language", context.language}, {"cwd", to_utf8(context.cwd)}};
}

Task<CellSpec> read_cell(Request& request) {
  json::object fields{{"structured_output", true},
                      {"timeout", request.caller.ceilings.max_timeout}};
  std::optional<std::string> id;
  const auto choose = [&](std::string name) {
    if (std::exchange(id, std::move(name)))
      refuse("the request has both a context and a language; give one");
  };
  const FieldReaders readers = {{"code", [&](In in) { fields["code"] = in.value; }},
                                {"env_vars", [&](In in) { fields["env_vars"] = in.value; }},
                                {"context_id", [&](In in) { choose(in.text()); }},
                                {"language", [&](In in) { choose(usual_context_for(in.text())); }}};
  co_await request.read_fields(readers);
  const Context context = context_named(*request.session, id.value_or("python"));
  fields["language"] = context.language;
  fields["context"] = own_name_of(context);
  CellSpec cell = cell_from(fields, request.session->spec(), request.caller.ceilings);
  request.fit_output(cell.exec);
  cell.start_folder = context.cwd;
  co_return cell;
}

Task<> keep_alive_until_stopped(Request& request) {
  co_await survives(request.keep_alive(line_of("keepalive"), http::kJsonLines, kKeepAliveInterval));
  request.stop.set();
  co_await forever();
}

// The client enforces its timeout by hanging up, which interrupts the cell.
Task<> execute(Request& request) {
  Session& session = *request.session;
  const CellSpec cell = co_await read_cell(request);
  Audit::Subject subject = request.subject(session, cell);
  CellOutput output(request);
  Result result;
  auto running =
      request.record(std::move(subject), session.cells().run(cell, output, request.stop));
  std::exception_ptr failure;
  try {
    co_await request.watching(
        either(assign(result, std::move(running)), keep_alive_until_stopped(request)));
  } catch (const Error&) {
    failure = std::current_exception();
  }
  // To the clients, a reply that stops short means that the code may have run.
  if (failure && output.has_started) co_await request.send(line_of("keepalive"), http::kJsonLines);
  if (failure) std::rethrow_exception(failure);
  std::string lines =
      line_of("number_of_executions", {{"execution_count", session.history().count()}});
  lines += output.last_lines(notices_in(result, request.caller.ceilings));
  uint64_t size = 0;
  for (const std::string& display : result.displays) size += display.size();
  co_await off_thread_if_large(size, [&] { lines += outcome_lines(result, cell.language); });
  lines += line_of("end_of_execution");
  co_await request.send(std::move(lines), http::kJsonLines, true);
}

Task<> create_context(Request& request) {
  Session& session = *request.session;
  Context context{new_build_id(), "python", session.spec().folders.cwd};
  const FieldReaders readers = {
      {"language", [&](In in) { context.language = usual_context_for(in.text()); }},
      {"cwd", [&](In in) {
         check_guest_path("cwd", in.text());
         context.cwd = wire::in_guest(in.text(), session.spec().folders);
       }}};
  co_await request.read_fields(readers);
  Annotation note = Annotation::of(session.spec());
  if (note.contexts.size() >= kMostContexts)
    refuse("the sandbox has ", kMostContexts, " contexts; remove one");
  note.contexts.push_back(context);
  co_await session.annotate(note.to_text());
  co_await request.reply(200, describe_context(context));
}

Task<> list_contexts(Request& request) {
  json::array all;
  for (const Context& context : contexts_of(*request.session))
    all.emplace_back(describe_context(context));
  return request.reply(200, std::move(all));
}

template <bool kRemoves>
Task<> end_context(Request& request) {
  Session& session = *request.session;
  const Context context = context_named(session, request.segment(1));
  co_await request.read_text();
  auto resetting = session.cells().reset(parse_language(context.language), own_name_of(context));
  co_await request.watching(request.unless_stopped(std::move(resetting)));
  Annotation note = Annotation::of(session.spec());
  std::erase_if(note.contexts, [&](const Context& each) { return each.id == context.id; });
  if (kRemoves) co_await session.annotate(note.to_text());
  co_await request.reply(200, json::object());
}

}  // namespace

Routes interpreter_routes() {
  return {{"POST", "/execute", execute},
          {"POST", "/contexts", create_context},
          {"GET", "/contexts", list_contexts},
          {"POST", "/contexts/{id}/restart", end_context<false>},
          {"DELETE", "/contexts/{id}", end_context<true>}};
}

}  // namespace cloche::server::e2b
