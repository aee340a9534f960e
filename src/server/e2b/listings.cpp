// The routes of E2B's API that describe sandboxes and snapshots.
#include "server/e2b/request.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr size_t kLargestPage = 100;

json::object details_of(const SessionInfo& session) {
  const SessionSpec& spec = session.spec;
  const Annotation note = Annotation::of(spec);
  const bool has_paused = is_paused(session);
  json::object object = identify(session);
  object["alias"] = note.template_id;
  object["startedAt"] = time_text(note.started);
  object["endAt"] = time_text(note.started + spec.pause_at.value_or(spec.max_lifetime));
  object["expiresAt"] =
      has_paused ? json::value(time_text(note.started + spec.max_lifetime)) : json::value();
  object["pausedRetentionSeconds"] = nullptr;
  object["diskSizeMB"] = spec.sandbox.disk_mb;
  object["state"] = has_paused ? "paused" : "running";
  object["metadata"] = object_of(spec.metadata);
  return object;
}

// The clients escape each name and value, and then the whole once more.
std::map<std::string, std::string> wanted_metadata(const Query& query) {
  std::string text = query.text("metadata").value_or("");
  std::ranges::replace(text, '+', ' ');
  const auto decoded = [](std::string_view escaped) {
    const std::string once = percent_decoded(escaped).value_or(std::string(escaped));
    return percent_decoded(once).value_or(once);
  };
  std::map<std::string, std::string> wanted;
  for (const std::string_view pair : split(text, '&')) {
    const auto parts = split(pair, '=');
    if (parts.size() == 2) wanted[decoded(parts[0])] = decoded(parts[1]);
    if (parts.size() != 2 && !pair.empty())
      refuse("the parameter metadata is malformed; write NAME=VALUE&NAME=VALUE");
  }
  return wanted;
}

// `items` are by a text that sorts as their age does, the oldest first. It is also a page's token.
Task<> reply_with_page(Request& request, std::map<std::string, json::object> items) {
  const Query& query = request.query;
  const std::string order = query.text("order").value_or("desc");
  if (order != "asc" && order != "desc") refuse("order is ", quote(order), "; choose asc or desc");
  std::vector<std::pair<std::string, json::object>> all(items.begin(), items.end());
  if (order == "desc") std::ranges::reverse(all);
  if (const auto token = query.text("nextToken"))
    std::erase_if(all, [&](const auto& item) {
      return order == "asc" ? item.first < token : item.first > token;
    });
  const size_t size =
      std::min(all.size(), std::clamp<size_t>(query.count("limit", kLargestPage), 1, kLargestPage));
  http::Fields fields;
  if (size < all.size()) fields.emplace_back("X-Next-Token", all[size].first);
  json::array page;
  for (size_t at = 0; at < size; ++at) page.emplace_back(std::move(all[at].second));
  return request.reply(200, std::move(page), std::move(fields));
}

std::string page_token(double time, std::string_view id) {
  return cat(std::llround(time * 1000), '-', id);
}

Task<> list_sandboxes(Request& request) {
  const Query& query = request.query;
  const auto metadata = wanted_metadata(query);
  const std::string states = query.text("state").value_or("running,paused");
  const auto name = query.text("template");
  const double earliest =
      parse_time(query.text("startedAfter").value_or("1970-01-01T00:00:00Z")) - 0.0005;
  const auto overview = co_await request.service.sessions.overview(&request.caller.tenant);
  std::map<std::string, json::object> items;
  for (const SessionInfo& session : overview.sessions) {
    if (!is_sandbox(session) || !std::ranges::includes(session.spec.metadata, metadata)) continue;
    const Annotation note = Annotation::of(session.spec);
    if (states.find(is_paused(session) ? "paused" : "running") != std::string::npos &&
        name.value_or(note.template_id) == note.template_id && note.started >= earliest)
      items[page_token(note.started, session.id)] = details_of(session);
  }
  co_await reply_with_page(request, std::move(items));
}

Task<> show_sandbox(Request& request) {
  const SessionSpec& spec = request.session->spec();
  const Annotation note = Annotation::of(spec);
  const net::Access& network = spec.sandbox.network;
  json::object reply = details_of(request.session->info());
  reply["allowInternetAccess"] = network.allow_network == true;
  reply["lifecycle"] = {{"autoResume", note.auto_resume},
                        {"onTimeout", note.auto_pause ? "pause" : "kill"}};
  auto& rules = reply["network"].emplace_object();
  rules["allowPublicTraffic"] = note.is_public && request.caller.ceilings.allow_ports == true;
  if (network.allowed_domains) rules["allowOut"] = array_of(*network.allowed_domains);
  if (network.allow_network != true) rules["denyOut"] = json::array{"0.0.0.0/0"};
  return request.reply(200, std::move(reply));
}

Task<> list_metrics(Request& request) {
  const SandboxSpec& sandbox = request.session->spec().sandbox;
  json::array all;
  for (const auto& [time, usage, cpus_used] : request.usage.of(*request.session)) {
    const auto second = static_cast<size_t>(time);
    if (second < request.query.count("start", 0) || second > request.query.count("end", second))
      continue;
    all.emplace_back(json::object{{"timestamp", time_text(time)},
                                  {"timestampUnix", second},
                                  {"cpuCount", static_cast<int64_t>(std::ceil(sandbox.cpus))},
                                  {"cpuUsedPct", std::round(cpus_used / sandbox.cpus * 1e4) / 100},
                                  {"memUsed", usage.memory_bytes},
                                  {"memTotal", sandbox.memory_mb * kMiB},
                                  {"memCache", 0},
                                  {"diskUsed", usage.disk_bytes},
                                  {"diskTotal", sandbox.disk_mb * kMiB}});
  }
  return request.reply(200, std::move(all));
}

Task<> list_snapshots(Request& request) {
  const auto sandbox = request.query.text("sandboxID");
  const auto name = request.query.text("name");
  std::map<std::string, json::object> items;
  for (const Template& found : request.templates().list()) {
    if (found.sandbox_id.empty() || sandbox.value_or(found.sandbox_id) != found.sandbox_id ||
        (name && name != found.name && name != found.reference()))
      continue;
    items[page_token(found.created, found.reference())] = {
        {"snapshotID", found.reference()}, {"names", json::array{found.reference()}}};
  }
  return reply_with_page(request, std::move(items));
}

}  // namespace

Routes listing_routes() {
  return {{"GET",
           "/v2/sandboxes",
           list_sandboxes,
           {"metadata", "state", "template", "startedAfter", "order", "limit", "nextToken"}},
          {"GET", "/sandboxes/{sandbox}", show_sandbox},
          {"GET", "/sandboxes/{sandbox}/metrics", list_metrics, {"start", "end"}},
          {"GET", "/snapshots", list_snapshots, {"sandboxID", "name", "limit", "nextToken"}}};
}

}  // namespace cloche::server::e2b
