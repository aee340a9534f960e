// The routes of E2B's API that build, tag and remove templates.
#include <boost/algorithm/hex.hpp>

#include "api/json/requests.h"
#include "server/core/spool.h"
#include "server/e2b/connect.h"
#include "server/e2b/network.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;
using In = const Field&;

constexpr size_t kMostSteps = 1000, kMostTags = 20, kLogPage = 500, kLargestPlan = kMiB;
constexpr int64_t kUploadSeconds = 3600;

std::vector<std::string_view> upload_parameters() { return {"owner", "expiry", "signature"}; }

[[noreturn]] void fail_to_find(std::string_view name) {
  fail(Fault::NotFound, "the template ", quote(name),
       " was not found; it does not exist for this key");
}

std::vector<std::string> tags_from(const std::string& name, const Field& in) {
  std::vector<std::string> tags = in.texts();
  if (tags.size() > kMostTags) in.expected(cat("a list of up to ", kMostTags));
  for (const std::string& tag : tags) Template::named(cat(name, ':', tag));
  return tags;
}

void check_may_build(const Ceilings& ceilings) {
  if (!ceilings.allow_root) refuse("a build needs root; have the setting allow_root set");
}

Task<> request_build(Request& request) {
  std::string reference;
  std::vector<std::string> tags;
  Template sizes;
  const auto read_name = [&](In in) { reference = in.text(); };
  const FieldReaders readers = {
      {"name", read_name},
      {"alias", read_name},
      {"tags", [&](In in) { tags = tags_from("name", in); }},
      {"cpuCount", [&](In in) { sizes.cpus = in.number(); }},
      {"memoryMB", [&](In in) { sizes.memory_mb = in.whole(); }},
      {"minFreeDiskMb", [&](In in) { sizes.free_disk_mb = std::max<int64_t>(in.whole(), 64); }},
      not_served("maxCpuCount"),
      not_served("maxMemoryMB")};
  co_await request.read_fields(readers);
  const Ceilings& ceilings = request.caller.ceilings;
  check_may_build(ceilings);
  session_from(request_for(sizes, ceilings), ceilings);
  const Template named = Template::named(reference);
  if (is_built_in(named.name))
    refuse(quote(named.name), " is the default template; choose another name");
  if (tags.empty() || reference != named.name) tags.push_back(named.tag);
  sizes.name = named.name;
  sizes.build_id = new_build_id();
  sizes.created = unix_seconds();
  json::object reply{{"templateID", named.name},
                     {"buildID", sizes.build_id},
                     {"public", false},
                     {"names", json::array{named.name}},
                     {"aliases", json::array{named.name}},
                     {"tags", array_of(tags)}};
  request.builds.add(request.caller, std::move(sizes), std::move(tags));
  co_await request.reply(202, std::move(reply));
}

std::string checked_hash(std::string hash) {
  if (hash.size() > 128 || !is_made_of(hash, ""))
    refuse(quote(hash), " is not the hash of any files");
  return hash;
}

Task<> offer_upload(Request& request) {
  const http::Head& head = request.exchange.head();
  const std::string& owner = request.caller.tenant.name;
  const std::string hash = checked_hash(request.segment(3));
  const int64_t expiry = std::time(nullptr) + kUploadSeconds;
  const bool has_tls = !request.service.config.service.tls_cert.empty() ||
                       head.field("x-forwarded-proto") == "https";
  const std::string url =
      cat(has_tls ? "https://" : "http://", head.field("host"), request.exchange.path(),
          "?owner=", boost::algorithm::hex(owner), "&expiry=", expiry,
          "&signature=", request.builds.sign_upload(owner, hash, expiry));
  const bool is_present =
      request.service.engine.library().cache().find(upload_key(owner, hash)).has_value();
  return request.reply(201, json::object{{"present", is_present}, {"url", to_utf8(url)}});
}

Task<> take_upload(Request& request) {
  store::Store& cache = request.service.engine.library().cache();
  const int64_t own_mb = request.caller.tenant.quota.max_image_mb;
  const auto share_mb = static_cast<int64_t>(cache.capacity_for_builds() / kMiB);
  Spool spool(cache, std::min(own_mb, share_mb),
              own_mb < share_mb ? "max_image_mb" : "a quarter of cache_max_mb");
  while (true) {
    const std::string bytes = co_await request.exchange.read_upload();
    if (bytes.empty()) break;
    spool.append(bytes);
  }
  store::Files files;
  files["archive"] = reopen(spool.file());
  const store::Key key = upload_key(request.caller.tenant.name, checked_hash(request.segment(3)));
  co_await cache.put(key, std::move(files));
  co_await request.reply(200, json::object());
}

std::shared_ptr<Build> find_build(const Request& request, const std::string& name,
                                  const std::string& id) {
  for (auto& build : request.builds.of(request.caller, name)) {
    if (build->made.build_id == id) return build;
  }
  return nullptr;
}

Step step_from(const Field& field) {
  Step step;
  read_nested(field, {{"type", [&](In in) { step.type = in.text(); }},
                      {"args", [&](In in) { step.args = in.texts(); }},
                      {"filesHash", [&](In in) { step.files_hash = checked_hash(in.text()); }},
                      {"force", [&](In in) { step.is_forced = in.flag(); }},
                      // These three tell the client how to make its archive.
                      {"forceUpload", [](In) {}},
                      {"resolveSymlinks", [](In) {}},
                      {"gzip", [](In) {}}});
  constexpr auto kTypes =
      std::to_array<std::string_view>({"RUN", "COPY", "ENV", "WORKDIR", "USER"});
  if (std::ranges::count(kTypes, step.type) == 0)
    refuse("Cloche does not serve a step of the type ", quote(step.type));
  if (step.args.size() < (step.type == "COPY" ? 2 : 1))
    refuse("a ", step.type, " step lacks its arguments");
  return step;
}

// E2B's own images stand for the default one.
std::string image_for(const std::string& container) {
  const std::string_view repository = split(container, ':')[0];
  const bool is_e2bs =
      repository.starts_with("e2bdev/") && is_built_in(repository.substr(repository.find('/') + 1));
  return is_e2bs ? "default" : cat(image::kReferencePrefix, container);
}

Task<> start_build(Request& request) {
  const auto build = find_build(request, request.segment(2), request.segment(4));
  if (!build) fail_to_find(request.segment(2));
  Template base;
  Plan plan;
  bool is_forced = false;
  std::optional<std::string> start;
  std::optional<std::string> ready;
  const auto read_steps = [&](In in) {
    if (!in.value.is_array() || in.value.get_array().size() > kMostSteps)
      in.expected(cat("a list of up to ", kMostSteps, " steps"));
    for (const json::value& each : in.value.get_array())
      plan.steps.push_back(step_from({"a step", each}));
  };
  const auto read_template = [&](In in) {
    if (is_built_in(Template::named(in.text()).name)) return;
    auto found = request.templates().find(in.text());
    if (!found) fail_to_find(in.text());
    base = std::move(*found);
  };
  const FieldReaders readers = {{"fromImage", [&](In in) { base.image = image_for(in.text()); }},
                                {"fromTemplate", read_template},
                                {"force", [&](In in) { is_forced = in.flag(); }},
                                {"steps", read_steps},
                                {"startCmd", [&](In in) { start = in.text(); }},
                                {"readyCmd", [&](In in) { ready = in.text(); }},
                                not_served("fromImageRegistry")};
  const std::string text = co_await request.read_text();
  if (build->status != "waiting") refuse("that build has been started already; request a new one");
  build->status = "error";  // Unless it starts.
  build->error = "the request to start the build was refused";
  check_may_build(request.caller.ceilings);
  if (text.size() > kLargestPlan)
    refuse("the template's steps are over ", kLargestPlan / kMiB,
           " MiB; put long scripts in files");
  read_fields(parse_object(text), readers);
  SandboxSpec sandbox{.image = base.image};
  request.resolve_image(sandbox);
  plan.image = sandbox.image;
  plan.changes_mb = base.changes_mb;
  if (is_forced && !plan.steps.empty()) plan.steps[0].is_forced = true;
  Defaults& defaults = build->made.defaults = base.defaults;
  defaults.start_command = start.value_or(defaults.start_command);
  defaults.ready_command = ready.value_or(defaults.ready_command);
  build->made.env = base.env;
  request.builds.start(build, request.caller, std::move(plan));
  co_await request.reply(202, json::object());
}

// The log of a build that an earlier server ran is gone.
Task<> show_build(Request& request) {
  const std::string name = request.segment(1);
  const std::string id = request.segment(3);
  const auto build = find_build(request, name, id);
  if (!build && !request.templates().find(cat(name, ':', id))) fail_to_find(cat(name, ':', id));
  json::object reply{{"templateID", name},
                     {"buildID", id},
                     {"status", build ? build->status : "ready"},
                     {"logs", json::array()}};
  auto& entries = reply["logEntries"].emplace_array();
  const size_t first = request.query.count("logsOffset", 0);
  const size_t most = std::min(request.query.count("limit", kLogPage), kLogPage);
  for (size_t at = first; build && at < build->log.size() && entries.size() < most; ++at)
    entries.emplace_back(json::object{{"timestamp", time_text(build->log[at].time)},
                                      {"level", "info"},
                                      {"message", build->log[at].text}});
  if (build && build->status == "error")
    reply["reason"] = {{"message", to_utf8(build->error)}, {"step", build->step}};
  return request.reply(200, std::move(reply));
}

// A tag that is being built for the first time is listed too, so that others can wait for it.
std::map<std::string, Template> tags_of(const Request& request, const std::string& name) {
  std::map<std::string, Template> tags;
  const auto builds = request.builds.of(request.caller, name);
  for (const auto& build : builds) {
    for (const std::string& tag : build->tags) {
      if (build->status == "building") tags[tag] = build->made;
    }
  }
  for (const Template& found : request.templates().list(name)) {
    if (found.tag != found.build_id) tags[found.tag] = found;
  }
  if (tags.empty() && !is_built_in(name)) fail_to_find(name);
  return tags;
}

Task<> list_tags(Request& request) {
  json::array all;
  for (const auto& [tag, found] : tags_of(request, Template::named(request.segment(1)).name))
    all.emplace_back(json::object{
        {"tag", tag}, {"buildID", found.build_id}, {"createdAt", time_text(found.created)}});
  return request.reply(200, std::move(all));
}

Task<> show_alias(Request& request) {
  const std::string reference = request.segment(2);
  const Template named = Template::named(reference);
  if (!tags_of(request, named.name).contains(named.tag) && reference != named.name)
    fail_to_find(reference);
  return request.reply(200, json::object{{"templateID", named.name}, {"public", false}});
}

Task<> assign_tags(Request& request) {
  std::string target;
  std::vector<std::string> tags;
  const FieldReaders readers = {{"target", [&](In in) { target = in.text(); }},
                                {"tags", [&](In in) { tags = tags_from("name", in); }}};
  co_await request.read_fields(readers);
  const Templates templates = request.templates();
  const auto source = templates.find(target);
  if (!source) fail_to_find(target);
  for (const std::string& tag : tags) co_await templates.copy(*source, tag);
  json::object reply{{"tags", array_of(tags)}, {"buildID", source->build_id}};
  co_await request.reply(201, std::move(reply));
}

// With no tags, it removes them all.
Task<> remove_some(Request& request, const std::string& name,
                   const std::vector<std::string>& tags) {
  const Templates templates = request.templates();
  auto found = templates.list(Template::named(name).name);
  std::erase_if(found, [&](const Template& each) {
    return !tags.empty() && std::ranges::count(tags, each.tag) == 0;
  });
  if (found.empty()) fail_to_find(name);
  for (const Template& each : found) templates.remove(each);
  return request.reply(204);
}

Task<> remove_tags(Request& request) {
  std::string name;
  std::vector<std::string> tags;
  const FieldReaders readers = {{"name", [&](In in) { name = in.text(); }},
                                {"tags", [&](In in) { tags = in.texts(); }}};
  co_await request.read_fields(readers);
  if (tags.empty()) refuse("the request has no tags; give some");
  co_await remove_some(request, name, tags);
}

Task<> remove_template(Request& request) {
  const std::string reference = request.segment(1);
  const Template named = Template::named(reference);
  return remove_some(request, reference, std::vector(reference == named.name ? 0 : 1, named.tag));
}

}  // namespace

std::optional<std::string> uploader_of(const Exchange& exchange, const Builds& builds) {
  const Query query(exchange.head().target, upload_parameters());
  const std::string escaped = query.text("owner").value_or("");
  if (escaped.size() % 2 != 0 || escaped.find_first_not_of("0123456789ABCDEF") != std::string::npos)
    return std::nullopt;
  const std::string owner = boost::algorithm::unhex(escaped);
  const auto expiry = static_cast<int64_t>(query.count("expiry", 0));
  const bool is_right = is_same_secret(query.text("signature").value_or(""),
                                       builds.sign_upload(owner, exchange.segment(3), expiry));
  return is_right && expiry > std::time(nullptr) ? std::optional(owner) : std::nullopt;
}

Routes template_routes() {
  return {{"POST", "/v3/templates", request_build},
          {"GET", "/templates/{name}/files/{hash}", offer_upload},
          {"PUT", "/templates/{name}/files/{hash}", take_upload, upload_parameters()},
          {"POST", "/v2/templates/{name}/builds/{build}", start_build},
          {"GET", "/templates/{name}/builds/{build}/status", show_build, {"logsOffset", "limit"}},
          {"GET", "/templates/aliases/{name}", show_alias},
          {"GET", "/templates/{name}/tags", list_tags},
          {"POST", "/templates/tags", assign_tags},
          {"DELETE", "/templates/tags", remove_tags},
          {"DELETE", "/templates/{name}", remove_template}};
}

}  // namespace cloche::server::e2b
