// The routes beneath /v1/sessions. docs/sessions.md lists them.
#pragma once

#include "server/call.h"

namespace cloche::server {

// A call on the session that its path names.
class SessionCall : public Call {
 public:
  SessionCall(Service& service, Exchange& exchange, const Caller& caller,
              const std::vector<std::string_view>& parameters = {})
      : Call(service, exchange, caller, parameters),
        session(service.sessions.find(exchange.segment(2), caller.tenant)) {}

  const std::shared_ptr<Session> session;

  // The number that follows `commands` or `calls` in the path.
  [[nodiscard]] uint64_t number() const;
};

using Handler = Task<>(Service& service, Exchange& exchange, const Caller& caller);

// sessions.cpp
Handler open_session, list_sessions, show_session, close_session, run_cell, answer_tool_call;
Handler interrupt_session, reset_session, show_history, show_summary, take_background_output;
Handler install_packages;
// session_commands.cpp
Handler run_command, read_command, write_command, wait_for_command, kill_command;
// session_undo.cpp
Handler make_checkpoint, list_checkpoints, discard_checkpoint, roll_back, fork_session;
Handler pause_session;
// session_files.cpp
Handler get_file, put_file, list_files, upload_files, download_files;

boost::json::object describe(const Session& session);
bool wants_hold(const Call& call);
// Ends the sessions when the client hangs up. It throws SessionEnded once all of them have gone.
Task<boost::json::object> hold(Call& call, std::vector<std::shared_ptr<Session>> sessions);

// Adds a stream's exact bytes, and to `truncated` its true size if that is more.
void add_stream(boost::json::object& reply, const char* name, std::string_view bytes, uint64_t size,
                bool is_cut);

}  // namespace cloche::server
