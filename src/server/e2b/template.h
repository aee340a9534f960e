// Templates and snapshots. Each tag of one is a kept image of its key's, called e2b:NAME:TAG, which
// has the changes to a base image, and one more file with what is described here.
#pragma once

#include "api/json/reader.h"
#include "server/core/own_images.h"

namespace cloche::server::e2b {

// How a sandbox from a template starts, and the defaults of its commands.
struct Defaults {
  std::string user = "user";
  std::string cwd;  // Empty for the user's home.
  std::string start_command, ready_command;
};
boost::json::object to_json(const Defaults& defaults);
Defaults defaults_from(const boost::json::value& value);

struct Template {
  std::string name, tag = "default";
  std::string build_id;
  std::string sandbox_id;  // Of a snapshot: the sandbox that it was made from.
  double created = 0;      // Unix seconds.
  Defaults defaults;
  std::map<std::string, std::string> env;
  std::optional<double> cpus;
  std::optional<int64_t> memory_mb, free_disk_mb;

  // These two are not stored.
  std::string image = "default";  // As a request would name it.
  int64_t changes_mb = 0;

  // NAME or NAME:TAG. Throws InvalidRequest.
  static Template named(std::string_view reference);
  [[nodiscard]] std::string reference() const { return cat(name, ':', tag); }
};

// The names by which E2B's clients ask for the default image.
bool is_built_in(std::string_view name);
// In the form of a UUID, as the clients expect.
std::string new_build_id();

class Templates {
 public:
  Templates(Engine& engine, const Caller& caller) : engine_(engine), images_(engine, caller) {}

  // The tags of one template, or with "" of all, the newest first.
  [[nodiscard]] std::vector<Template> list(std::string_view name = "") const;
  // The tag of `reference` may also be the id of a build.
  [[nodiscard]] std::optional<Template> find(std::string_view reference) const;
  // Replaces any template with that name and tag. Sets its `image` and `changes_mb`.
  Task<> keep(Template& made, store::Entry base, int changes) const;
  Task<> copy(Template source, std::string tag) const;
  void remove(const Template& found) const { images_.remove(found.image); }

 private:
  [[nodiscard]] std::optional<Template> read(const std::string& image) const;

  Engine& engine_;
  OwnImages images_;
};

}  // namespace cloche::server::e2b
