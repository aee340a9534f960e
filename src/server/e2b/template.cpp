#include "server/e2b/template.h"

#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>

#include "base/random.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr int kTemplateVersion = 1;
constexpr std::string_view kImagePrefix = "e2b:";
constexpr const char* kTemplateFile = "template";

template <class Number>
json::value number_or_null(std::optional<Number> number) {
  return number ? json::value(*number) : json::value();
}

std::string text_for(const Template& made) {
  return to_text(json::object{{"version", kTemplateVersion},
                              {"build_id", made.build_id},
                              {"sandbox_id", made.sandbox_id},
                              {"created", made.created},
                              {"defaults", to_json(made.defaults)},
                              {"env", object_of(made.env)},
                              {"cpus", number_or_null(made.cpus)},
                              {"memory_mb", number_or_null(made.memory_mb)},
                              {"free_disk_mb", number_or_null(made.free_disk_mb)}});
}

void read_text_into(Template& found, std::string_view text) {
  using In = const Field&;
  const json::object object = parse_object(text);
  if (object.at("version") != kTemplateVersion)
    refuse("a later release has made the template ", found.reference(), "; build it again");
  read_fields(object, {{"version", [](In) {}},
                       {"build_id", [&](In in) { found.build_id = in.text(); }},
                       {"sandbox_id", [&](In in) { found.sandbox_id = in.text(); }},
                       {"created", [&](In in) { found.created = in.number(); }},
                       {"defaults", [&](In in) { found.defaults = defaults_from(in.value); }},
                       {"env", [&](In in) { found.env = in.text_map(); }},
                       {"cpus", [&](In in) { found.cpus = in.number(); }},
                       {"memory_mb", [&](In in) { found.memory_mb = in.whole(); }},
                       {"free_disk_mb", [&](In in) { found.free_disk_mb = in.whole(); }}});
}

int64_t megabytes_of(int file) { return cloche::status_of(file).st_size / int64_t{kMiB}; }

}  // namespace

json::object to_json(const Defaults& defaults) {
  return {{"user", defaults.user},
          {"cwd", defaults.cwd},
          {"start_command", defaults.start_command},
          {"ready_command", defaults.ready_command}};
}

Defaults defaults_from(const json::value& value) {
  const auto text = [&](const char* name) { return json::value_to<std::string>(value.at(name)); };
  return {text("user"), text("cwd"), text("start_command"), text("ready_command")};
}

Template Template::named(std::string_view reference) {
  const auto parts = split(reference, ':');
  const auto is_name = [](std::string_view part) {
    return !part.empty() && part.size() <= 128 && is_made_of(part, "-_.");
  };
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_name)) {
    refuse("a template cannot be named ", quote(reference),
           "; write NAME or NAME:TAG, each with up to 128 letters, digits and -_.");
  }
  return {.name = std::string(parts[0]),
          .tag = std::string(parts.size() > 1 ? parts[1] : "default")};
}

bool is_built_in(std::string_view name) {
  return name == "base" || name == "code-interpreter" || name == "code-interpreter-v1";
}

std::string new_build_id() {
  std::string id = new_id();
  for (const size_t at : {20, 16, 12, 8}) id.insert(at, "-");
  return id;
}

std::optional<Template> Templates::read(const std::string& image) const {
  const auto entry =
      images_.has(image) ? engine_.library().find(images_.kept_name(image)) : std::nullopt;
  if (!entry) return std::nullopt;
  Template found = Template::named(image.substr(kImagePrefix.size()));
  read_text_into(found, read_all(reopen(entry->file(kTemplateFile)).get()));
  found.image = image;
  found.changes_mb = megabytes_of(entry->file(image::kChanges));
  return found;
}

std::vector<Template> Templates::list(std::string_view name) const {
  std::vector<Template> all;
  for (const auto& item : images_.list()) {
    if (!item.name.starts_with(cat(kImagePrefix, name, name.empty() ? "" : ":"))) continue;
    if (auto found = read(item.name)) all.push_back(std::move(*found));
  }
  std::ranges::sort(all, std::greater(), &Template::created);
  return all;
}

std::optional<Template> Templates::find(std::string_view reference) const {
  const Template wanted = Template::named(reference);
  if (auto found = read(cat(kImagePrefix, wanted.reference()))) return found;
  const auto tags = list(wanted.name);
  const auto found = std::ranges::find(tags, wanted.tag, &Template::build_id);
  return found != tags.end() ? std::optional(*found) : std::nullopt;
}

Task<> Templates::keep(Template& made, store::Entry base, int changes) const {
  made.image = cat(kImagePrefix, made.reference());
  made.changes_mb = megabytes_of(changes);
  store::Files files;
  files[image::kChanges] = reopen(changes);
  files[kTemplateFile] = memory_file(kTemplateFile);
  write_all(files[kTemplateFile].get(), text_for(made), "to memory");
  co_await images_.keep_on(std::move(base), made.image, std::move(files));
}

Task<> Templates::copy(Template source, std::string tag) const {
  const store::Entry image = co_await engine_.library().obtain(images_.kept_name(source.image));
  source.tag = Template::named(cat(source.name, ':', tag)).tag;
  co_await keep(source, image, image.file(image::kChanges));
}

}  // namespace cloche::server::e2b
