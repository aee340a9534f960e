// `cloche network` and `cloche url`
#include "api/json/fields.h"
#include "cli/commands.h"
#include "cli/executor/private_server.h"
#include "cli/run/plan.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;

Task<int> post_to_session(const Context& context, std::string route, json::object body) {
  check_id(context.arguments.subject, "a session");
  const std::string path = cat("/v1/sessions/", context.arguments.subject, route);
  const ServerAndClient reached = co_await reach_server(context.config, true);
  const json::object reply = co_await reached.client.post(path, body);
  if (const json::value* url = reply.if_contains("url"))
    Console::print(printable(url->as_string(), kKiB));
  co_return 0;
}

}  // namespace

int set_network(const Context& context) {
  const json::object run = to_json(shared_spec(context.arguments, kHighestCeilings));
  json::object body;
  for (const char* name : {"allow_network", "allowed_domains", "allow_registries", "secrets"}) {
    if (run.contains(name)) body[name] = run.at(name);
  }
  Latch stop;
  return run_interruptibly(post_to_session(context, "/network", std::move(body)), stop);
}

int print_port_url(const Context& context) {
  const auto& [port, seconds] = std::tie(context.arguments.port, context.arguments.expires_in);
  const auto number = parse_number<uint16_t>(port.value_or(""));
  if (!number) refuse(quote(port.value_or("")), " is not a port; give one from 1 to 65535");
  json::object body;
  if (seconds) {
    const auto whole = parse_number<int64_t>(*seconds);
    if (!whole) refuse("--expires-in is ", quote(*seconds), "; give a whole number of seconds");
    body["expires_in"] = *whole;
  }
  Latch stop;
  return run_interruptibly(post_to_session(context, cat("/ports/", *number, "/url"), body), stop);
}

}  // namespace cloche::cli
