// The route that judges a submission.
#include "judge/judge.h"

#include "api/json/fields.h"
#include "api/json/judging.h"
#include "api/json/requests.h"
#include "server/core/call.h"
#include "server/v1/routes.h"

namespace cloche::server {
namespace {

Task<std::string> judge_for(Call& call, const JudgeSpec& spec) {
  const RunInSandbox run_in_sandbox = [&call](const RunSpec& run, Streams& streams) {
    streams.on_start = [&call] { call.report_start(); };
    Dispatcher& dispatcher = call.service.dispatcher;
    return call.record_step(run, dispatcher.run(run, call.caller.tenant, streams, call.stop));
  };
  const Judgement judgement =
      co_await judge(spec, call.caller.ceilings, run_in_sandbox, call.progress());
  co_return to_text(to_json(judgement));
}

Task<> post_judge(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  JudgeSpec spec;
  co_await call.read_json([&](const boost::json::object& body) {
    spec = judge_from(body, default_run(caller.ceilings), caller.ceilings);
  });
  call.resolve_image(spec.run.sandbox);
  co_await call.respond(call.with_image(spec.run.sandbox, judge_for(call, spec)));
}

}  // namespace

// clang-format off
Routes judge_routes() {
  return {
      {.method = "POST", .path = "/v1/judge", .handle = post_judge, .id = "judge",
       .summary = "Run a submission on its tests, and give each a verdict. Hanging up cancels it.",
       .request = {{request_schema(kJudge).named("JudgeRequest")}}, .reply = {judgement_schema()}},
  };
}
// clang-format on

}  // namespace cloche::server
