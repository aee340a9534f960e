#include "engine/request_json.h"

#include <boost/json/parser.hpp>

#include "base/base64.h"
#include "base/text_file.h"
#include "engine/json.h"
#include "engine/transfer.h"
#include "image/package_file.h"

namespace cloche {
namespace {

namespace json = boost::json;
using wire::EntryKind;

constexpr std::string_view kExample = R"json(an object such as {"code": "print(1)"})json";
constexpr size_t kDeepest = 8;
constexpr size_t kMostValues = 250'000;

// A value takes a dozen times more memory than its shortest text, so their number is capped too.
void check_value_count(std::string_view text) {
  size_t count = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size() && text.size() > kMostValues; ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      in_string = !in_string;
    } else if (text[at] == ',' && !in_string && ++count > kMostValues) {
      refuse("the request has more than ", kMostValues, " values; send many files as one archive");
    }
  }
}

InlineFile file_from(const std::string& path, const Field& field) {
  InlineFile file{.entry = {.name = path, .modified = std::time(nullptr)}};
  if (!field.value.is_object()) {
    file.content = field.bytes();
    return file;
  }
  int natures = 0;
  field.each([&](const std::string& key, const Field& part) {
    natures += key == "base64" || key == "link" || key == "folder" ? 1 : 0;
    if (key == "base64") {
      auto bytes = from_base64(part.text());
      if (!bytes)
        refuse(part.name, " is not valid base64; use the standard alphabet, with padding");
      file.content = std::move(*bytes);
    } else if (key == "link") {
      file.entry.kind = EntryKind::Link;
      file.entry.link_target = part.text();
    } else if (key == "folder") {
      if (!part.flag()) part.expected("true, or be left out");
      file.entry.kind = EntryKind::Directory;
    } else if (key == "executable") {
      file.entry.executable = part.flag();
    } else if (key == "modified") {
      file.entry.modified = part.whole();
    } else {
      refuse(part.name, " is unknown; the keys are base64, link, folder, executable and modified");
    }
  });
  if (natures != 1) refuse(field.name, " must have just one of base64, link and folder");
  return file;
}

net::PortMapping port_from(const Field& field) {
  if (field.value.is_string()) return net::PortMapping::parse(field.text());
  if (field.value.is_number()) return {field.whole()};
  if (!field.value.is_object()) field.expected("a port, or an object with internal");
  net::PortMapping port;
  read_fields(field.value.get_object(),
              {{"internal", [&](const Field& in) { port.internal = in.whole(); }},
               {"external", [&](const Field& in) { port.external = in.whole(); }},
               {"protocol", [&](const Field& in) { port.is_udp = net::names_udp(in.text()); }}});
  return port;
}

std::vector<net::PortMapping> ports_from(const Field& field) {
  if (!field.value.is_array()) field.expected("a list of ports");
  std::vector<net::PortMapping> ports;
  for (const auto& item : field.value.get_array())
    ports.push_back(port_from({cat(field.name, '[', ports.size(), ']'), item}));
  return ports;
}

std::vector<std::string> requirements_from(const Field& field) {
  const Fd file = reopen(sealed_file("requirements", field.bytes()).get());
  return image::packages_in(read_text(file.get(), field.name, kMiB, Fault::InvalidRequest),
                            field.name);
}

class FileCollector : public wire::ArchiveVisitor {
 public:
  json::object files;

 private:
  void begin(const wire::Entry& entry) override { file_ = {entry, ""}; }
  void content(std::string_view bytes) override { file_.content += bytes; }
  void end() override {
    const wire::Entry& entry = file_.entry;
    if (!is_utf8(entry.name + '/' + entry.link_target)) {
      refuse("cannot send ", quote(entry.name),
             " to a server, as its name is not UTF-8; rename it");
    }
    auto& file = files['/' + entry.name].emplace_object();
    if (entry.kind == EntryKind::Directory) file["folder"] = true;
    if (entry.kind == EntryKind::Link) file["link"] = entry.link_target;
    if (entry.kind != EntryKind::File) return;
    file["base64"] = to_base64(file_.content);
    file["executable"] = entry.executable;
    file["modified"] = entry.modified;
  }

  InlineFile file_;
};

json::object files_of(const Request& request) {
  FileCollector collector;
  wire::ArchiveReader reader(collector);
  auto archive = gather_uploads(request);
  for (std::string bytes; !(bytes = archive.next()).empty();) reader.feed(bytes);
  return std::move(collector.files);
}

}  // namespace

json::object parse_object(std::string_view text) {
  text = without_bom(text);
  check_value_count(text);
  json::parse_options options;
  options.max_depth = kDeepest;
  json::parser parser({}, options);
  boost::system::error_code error;
  const size_t read = parser.write(text, error);
  if (error == json::error::too_deep) {
    refuse("the request is nested more than ", kDeepest, " deep; see /openapi.json for its form");
  }
  if (error && !is_utf8(text)) refuse("the request is not UTF-8; send it as UTF-8");
  if (error) {
    refuse("the request is not valid JSON (", error.message(), " at byte ", read, "); send ",
           kExample);
  }
  json::value value = parser.release();
  if (!value.is_object()) Field{"the request", value}.expected(kExample);
  return std::move(value.get_object());
}

FieldReaders readers_for(Request& to, std::string& input) {
  using Key = const std::string&;
  using In = const Field&;
  return {
      {"code", [&](In in) { to.code = in.bytes(); }},
      {"language", [&](In in) { to.language = parse_language(in.text()); }},
      {"timeout", [&](In in) { to.timeout = in.number(); }},
      {"memory_mb", [&](In in) { to.memory_mb = in.whole(); }},
      {"cpus", [&](In in) { to.cpus = in.number(); }},
      {"disk_mb", [&](In in) { to.disk_mb = in.whole(); }},
      {"max_processes", [&](In in) { to.max_processes = in.whole(); }},
      {"limits",
       [&](In in) { in.each([&](Key key, In part) { set_limit(to, key, part.number()); }); }},
      {"env_vars",
       [&](In in) { in.each([&](Key key, In part) { to.env_vars[key] = part.text(); }); }},
      {"stdin", [&](In in) { input = in.bytes(); }},
      {"args", [&](In in) { to.args = in.texts(); }},
      {"files",
       [&](In in) {
         in.each([&](Key key, In part) { to.inline_files.push_back(file_from(key, part)); });
       }},
      {"download", [&](In in) { to.download = in.texts(); }},
      {"packages", [&](In in) { std::ranges::move(in.texts(), back_inserter(to.packages)); }},
      {"requirements",
       [&](In in) { std::ranges::move(requirements_from(in), back_inserter(to.packages)); }},
      {"validate_packages", [&](In in) { to.validate_packages = in.flag(); }},
      {"allow_network", [&](In in) { to.network.allow_network = in.flag(); }},
      {"allowed_domains", [&](In in) { to.network.allowed_domains = in.texts(); }},
      {"expose_ports", [&](In in) { to.network.ports = ports_from(in); }},
      {"image", [&](In in) { to.image = in.text(); }},
      {"backend", [&](In in) { to.backend = parse_backend(in.text()); }},
      {"require",
       [&](In in) {
         std::ranges::transform(in.texts(), std::back_inserter(to.require), parse_layer);
       }},
      {"cold", [&](In in) { to.cold = in.flag(); }},
      {"id", [&](In in) { to.id = in.text(); }},
  };
}

Submission submission_from(const json::object& object, Request defaults) {
  Submission submission{.request = std::move(defaults)};
  read_fields(object, readers_for(submission.request, submission.input));
  if (const auto* code = object.if_contains("code"); code == nullptr || code->is_null()) {
    refuse("the request has no code; send ", kExample);
  }
  return submission;
}

json::object to_json(const Request& request) {
  json::object object;
  object["code"] = bytes_to_json(request.code);
  object["language"] = name_of(request.language);
  if (!request.id.empty()) object["id"] = to_utf8(request.id);
  if (!request.backend.empty()) object["backend"] = request.backend;
  object.insert({{"timeout", request.timeout},
                 {"memory_mb", request.memory_mb},
                 {"cpus", request.cpus},
                 {"disk_mb", request.disk_mb},
                 {"max_processes", request.max_processes},
                 {"image", request.image},
                 {"cold", request.cold}});
  object["args"] = json::array(request.args.begin(), request.args.end());
  object["download"] = json::array(request.download.begin(), request.download.end());
  object["env_vars"] = object_of(request.env_vars);
  object["limits"] = object_of(limits_in(request));
  auto& layers = object["require"].emplace_array();
  for (const Layer layer : request.require) layers.emplace_back(name_of(layer));
  object["files"] = files_of(request);
  object["packages"] = json::array(request.packages.begin(), request.packages.end());
  object["validate_packages"] = request.validate_packages;
  if (const auto allowed = request.network.allow_network) object["allow_network"] = *allowed;
  if (const auto& domains = request.network.allowed_domains)
    object["allowed_domains"] = json::array(domains->begin(), domains->end());
  auto& ports = object["expose_ports"].emplace_array();
  for (const auto& port : request.network.ports)
    ports.emplace_back(cat(port.internal, ':', port.external, '/', port.protocol()));
  return object;
}

}  // namespace cloche
