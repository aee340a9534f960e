// The routes for a caller's own images.
#include "sandbox/transfer.h"
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

// No honest guest sends more than its image, its layers and its disk hold, unless a file is sparse.
uint64_t largest_system(const Session& session, int64_t room_mb) {
  const Hardware& hardware = session.sandbox().hardware();
  uint64_t bytes = cloche::status_of(hardware.image.file("root")).st_size;
  if (hardware.layer) bytes += cloche::status_of(hardware.layer->file("layer")).st_size;
  bytes = 2 * (bytes + (session.spec().sandbox.disk_mb * kMiB));
  return room_mb > 0 ? std::min(bytes, room_mb * kMiB) : bytes;
}

Task<json::object> commit_as(SessionCall& call, std::string name) {
  SessionSandbox& sandbox = call.session->sandbox();
  Engine& engine = call.service.engine;
  const store::Store& cache = engine.library().cache();
  const OwnImages own = call.images();
  const int64_t room_mb = own.room_mb(name);
  const uint64_t most = largest_system(*call.session, room_mb);
  const auto check_size = [&](uint64_t size) {
    if (size > most) {
      fail(Fault::TooLarge, "the session's system passes ", most / kMiB, " MB",
           most == room_mb * kMiB ? ", which is all that max_image_mb leaves this key" : "",
           "; remove files or images, and commit again");
    }
    if (cache.is_nearly_full())
      fail(Fault::HostFailure, "the cache's disk has no room for the image; make room on it");
  };
  const store::Entry base = sandbox.hardware().image;
  const Fd archive = cache.unnamed_file();
  call.report_progress("reading the session's system");
  co_await sandbox.use(receive_system(sandbox.link(), archive.get(), check_size));
  store::Files files =
      co_await engine.importer().commit(archive.get(), base, room_mb, call.progress());
  own.check_room(name, files);
  co_await engine.library().keep(own.kept_name(name), own.origin(), std::move(files));
  co_return json::object();
}

Task<json::object> commit_changes_as(SessionCall& call, std::string name) {
  const OwnImages own = call.images();
  store::Files files;
  files[image::kChanges] = co_await call.session->changed_files();
  co_await own.keep_on(call.session->sandbox().hardware().image, name, std::move(files));
  co_return json::object();
}

Task<> commit(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  std::string name;
  bool changes_only = false;
  const FieldReaders readers = {
      {"name", [&](const Field& in) { name = in.text(); }},
      {"changes_only", [&](const Field& in) { changes_only = in.flag(); }}};
  co_await call.read_fields(readers);
  image::Library::check_name(name);
  if (!caller.is_owner &&
      std::ranges::count(service.config.service.images, name, image::short_name) > 0)
    refuse(quote(name), " is one of the server's images; choose another name");
  if (!call.session->spec().sandbox.root)
    refuse("only a session with root can be committed; make one with root");
  auto committing = changes_only ? commit_changes_as(call, name) : commit_as(call, name);
  co_await call.respond_unless_stopped(std::move(committing));
}

Task<> list_images(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  json::object reply;
  auto& all = reply["images"].emplace_array();
  for (const auto& item : call.images().list())
    all.emplace_back(json::object{{"name", to_utf8(item.name)}, {"size", item.bytes.value_or(0)}});
  co_await call.respond_with(std::move(reply));
}

Task<> remove_image(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  call.images().remove(call.query.text("name").value_or(""));
  co_await call.respond_with(json::object());
}

}  // namespace

// clang-format off
Routes image_routes() {
  const Schema image = S::object({{"name", S::string()}, {"size", S::integer().described("Bytes.")}});
  return {
      {.method = "POST", .path = "/v1/sessions/{id}/commit", .handle = commit, .id = "commit",
       .summary = "Keep the files of a session that has root as an image.",
       .request = {{S::object({{"name", S::string()}, {"changes_only", S::boolean().optional()}})}},
       .reply = {done_schema()}},
      {.method = "GET", .path = "/v1/images", .handle = list_images, .auth = Auth::Known,
       .id = "listImages", .summary = "The images that the caller has committed or pulled.",
       .reply = {reply_schema({{"images", S::list(image)}}).named("Images")}},
      {.method = "DELETE", .path = "/v1/images", .handle = remove_image, .auth = Auth::Known,
       .id = "removeImage", .summary = "Remove one of those.", .query = {{"name", S::string()}},
       .reply = {done_schema()}},
  };
}
// clang-format on

}  // namespace cloche::server
