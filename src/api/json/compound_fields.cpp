#include "api/json/compound_fields.h"

#include "api/secrets.h"
#include "api/uploads.h"
#include "api/validation.h"
#include "base/base64.h"
#include "wire/pattern.h"

namespace cloche {
namespace {

constexpr wire::TerminalSize kUsualTerminal{.cols = 80, .rows = 24};
constexpr int64_t kLongestTerminalSide = 10'000;

namespace json = boost::json;
using S = Schema;
using wire::EntryKind;

InlineFile file_from(const std::string& path, const Field& field) {
  InlineFile file{.entry = {.name = path, .modified = std::time(nullptr)}};
  if (!field.value.is_object()) {
    file.content = field.bytes();
    return file;
  }
  int kinds = 0;
  field.each([&](const std::string& key, const Field& part) {
    kinds += key == "base64" || key == "link" || key == "folder" ? 1 : 0;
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
  if (kinds != 1) refuse(field.name, " must have just one of base64, link and folder");
  return file;
}

// Names each file from its upload's path as that was given. Only the server knows where it leads.
class FileCollector : public wire::ArchiveVisitor {
 public:
  explicit FileCollector(const RunSpec& run) {
    for (const auto& upload : run.files.uploads) paths_.push_back(upload.guest);
    for (const InlineFile& file : run.files.inline_files) paths_.push_back(file.entry.name);
  }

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
    const std::string& path = paths_.at(entry.item);
    auto& file = files[path + entry.name.substr(wire::in_guest(path).size() - 1)].emplace_object();
    if (entry.kind == EntryKind::Directory) file["folder"] = true;
    if (entry.kind == EntryKind::Link) file["link"] = entry.link_target;
    if (entry.kind != EntryKind::File) return;
    file["base64"] = to_base64(file_.content);
    file["executable"] = entry.executable;
    file["modified"] = entry.modified;
  }

  std::vector<std::string> paths_;
  InlineFile file_;
};

}  // namespace

std::vector<InlineFile> files_from(const Field& field) {
  std::vector<InlineFile> files;
  field.each(
      [&](const std::string& path, const Field& file) { files.push_back(file_from(path, file)); });
  return files;
}

json::object files_to_json(const RunSpec& run) {
  FileCollector collector(run);
  wire::ArchiveReader reader(collector);
  auto archive = gather_uploads(run);
  for (std::string bytes; !(bytes = archive.next()).empty();) reader.feed(bytes);
  return std::move(collector.files);
}

Schema files_schema() {
  const Schema content =
      S::object({{"base64", S::base64()},
                 {"executable", S::boolean().optional()},
                 {"modified", S::integer().described("Unix seconds.").optional()}});
  const Schema folder = S::object({{"folder", S().with("const", true)}});
  return S::map(
      S::one_of({S::string(), content, folder, S::object({{"link", S::string()}})}).named("File"));
}

// A key that is not a name may be a value in the wrong place, so it is not quoted.
net::Secrets secrets_from(const Field& field) {
  net::Secrets secrets;
  if (field.value.is_array()) {
    for (const std::string& name : field.texts()) secrets[name] = {.is_operators = true};
    return secrets;
  }
  if (!field.value.is_object()) refuse("secrets must be an object, or a list of names");
  for (const auto& member : field.value.get_object()) {
    const std::string name(member.key());
    check_secret_form(name, {.is_operators = true});
    const json::object* parts = member.value().if_object();
    const json::value* value = parts != nullptr ? parts->if_contains("value") : nullptr;
    if (parts == nullptr || (value != nullptr && !value->is_string())) {
      refuse("the secret ", name,
             R"( is malformed; write it like {"value": "...", "hosts": ["api.example.com"]})");
    }
    net::Secret& secret = secrets[name] = {.is_operators = parts->empty()};
    read_fields(*parts, {{"value", [&](const Field& in) { secret.value = in.text(); }},
                         {"hosts", [&](const Field& in) { secret.hosts = in.texts(); }}});
  }
  return secrets;
}

json::value secrets_to_json(const net::Secrets& secrets) {
  json::object all;
  for (const auto& [name, secret] : secrets) {
    auto& parts = all[name].emplace_object();
    if (!secret.is_operators) parts = {{"value", secret.value}, {"hosts", array_of(secret.hosts)}};
  }
  return all.empty() ? json::value() : json::value(std::move(all));
}

Schema secrets_schema() {
  const Schema hosts = S::list(S::string()).with("minItems", 1).with("maxItems", kMostSecretHosts);
  const Schema own = S::object({{"value", S::string()}, {"hosts", hosts}});
  const Schema operators = S::object({}).described("The operator's secret of that name.");
  return S::one_of({S::map(S::one_of({own, operators})).with("maxProperties", kMostSecrets),
                    S::list(variable_name_schema()).described("Names of the operator's secrets.")})
      .named("Secrets");
}

net::PortMapping port_from(const Field& field) {
  if (field.value.is_string()) return net::PortMapping::parse(field.text());
  if (field.value.is_number()) return {field.whole()};
  if (!field.value.is_object()) field.expected("a port, or an object with internal");
  net::PortMapping port;
  read_fields(field.value.get_object(),
              {{"internal", [&](const Field& in) { port.internal = in.whole(); }},
               {"external", [&](const Field& in) { port.external = in.whole(); }},
               {"protocol", [&](const Field& in) { port.is_udp = net::parse_is_udp(in.text()); }}});
  return port;
}

std::vector<net::PortMapping> ports_from(const Field& field) {
  if (!field.value.is_array()) field.expected("a list of ports");
  std::vector<net::PortMapping> ports;
  for (const auto& item : field.value.get_array())
    ports.push_back(port_from({cat(field.name, '[', ports.size(), ']'), item}));
  return ports;
}

json::array ports_to_json(const std::vector<net::PortMapping>& ports) {
  json::array all;
  for (const auto& port : ports)
    all.emplace_back(cat(port.internal, ':', port.external, '/', port.protocol()));
  return all;
}

Schema port_schema() {
  const Schema number = S::integer().between(1, UINT16_MAX);
  const Schema text = S::string().with("pattern", "^[0-9]+(:[0-9]+)?(/(tcp|udp))?$");
  const Schema whole = S::object({{"internal", number},
                                  {"external", number.at_least(0).or_null().optional()},
                                  {"protocol", S::among({"tcp", "udp"}).or_null().optional()}});
  const Schema port =
      S::one_of({number, text, whole}).described("Without an external port, a free one is chosen.");
  return port.named("Port");
}

Schema ports_schema() { return S::list(port_schema()).with("maxItems", 10); }

std::vector<Tool> tools_from(const Field& field) {
  if (!field.value.is_array()) field.expected("a list of objects");
  std::vector<Tool> tools;
  for (const auto& item : field.value.get_array()) {
    const std::string label = cat(field.name, '[', tools.size(), ']');
    if (!item.is_object()) Field{label, item}.expected("an object with a name");
    Tool& tool = tools.emplace_back();
    read_fields(item.get_object(),
                {{"name", [&](const Field& in) { tool.name = in.text(); }},
                 {"signature", [&](const Field& in) { tool.signature = in.text(); }},
                 {"description", [&](const Field& in) { tool.description = in.text(); }}});
  }
  return tools;
}

Schema tools_schema() {
  const Schema signature = S::string().described("As in Python, such as (query: str).");
  const Schema tool = S::object({{"name", variable_name_schema()},
                                 {"signature", signature.optional()},
                                 {"description", S::string().optional()}});
  return S::list(tool).with("maxItems", kMostTools);
}

Schema limits_schema() {
  S::Properties limits;
  for (const NamedLimit& limit : kNamedLimits) {
    const Schema type = limit.is_whole ? S::integer() : S::number();
    limits.emplace_back(limit.name, type.between(limit.least, limit.most).optional());
  }
  return S::object(limits).named("Limits");
}

Schema variable_name_schema() { return S::string().with("pattern", "^[A-Za-z_][A-Za-z0-9_]*$"); }

wire::TerminalSize terminal_from(const Field& field) {
  if (!field.value.is_object()) field.expected(R"(an object such as {"cols": 80, "rows": 24})");
  wire::TerminalSize size = kUsualTerminal;
  const auto into = [](uint16_t& side) {
    return [&side](const Field& in) {
      if (in.whole() < 1 || in.whole() > kLongestTerminalSide)
        in.expected(cat("from 1 to ", kLongestTerminalSide));
      side = static_cast<uint16_t>(in.whole());
    };
  };
  read_fields(field.value.get_object(), {{"cols", into(size.cols)}, {"rows", into(size.rows)}});
  return size;
}

Schema terminal_schema() {
  const Schema side = Schema::integer().between(1, kLongestTerminalSide);
  return Schema::object({{"cols", side.by_default(kUsualTerminal.cols).optional()},
                         {"rows", side.by_default(kUsualTerminal.rows).optional()}});
}

}  // namespace cloche
