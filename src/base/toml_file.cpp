#include "base/toml_file.h"

#include <algorithm>

#include "base/text_file.h"
#include "base/toml_parser.h"

namespace cloche {
namespace {

// Each dot of a key is a table, and the parser recurses through those without a limit.
constexpr ptrdiff_t kMostDotsInLine = 2000;
constexpr int kDeepestTable = 4;

}  // namespace

template <class Table>
void TomlFile::read(const Table& table, int depth) {  // NOLINT(misc-no-recursion)
  if (depth > kDeepestTable) refuse("no setting is nested so deep; check the dots in its name");
  for (const auto& [key, node] : table) {
    Value& value = values_[std::string(key.str())];
    if (const auto* flag = node.as_boolean()) value = flag->get();
    if (const auto* number = node.as_integer()) value = number->get();
    if (const auto* string = node.as_string()) value = string->get();
    if (const auto* inner = node.as_table()) {
      TomlFile child(cat(label_, ", in ", quote(key.str())), fault_);
      child.name_ = key.str();
      child.read(*inner, depth + 1);
      tables_.push_back(std::move(child));
    }
    if (const auto* array = node.as_array()) {
      std::vector<std::string> items;
      for (const auto& item : *array) {
        if (const auto* string = item.as_string()) items.push_back(string->get());
      }
      if (items.size() == array->size()) value = std::move(items);
    }
  }
}

TomlFile::TomlFile(std::string_view text, std::string label, Fault fault)
    : label_(std::move(label)), fault_(fault) {
  if (!is_utf8(text)) refuse("this is not UTF-8; save it as UTF-8");
  for (const auto line : split(text, '\n')) {
    if (std::ranges::count(line, '.') > kMostDotsInLine)
      refuse(cat("a line has more than ", kMostDotsInLine, " dots; divide it"));
  }
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    refuse(cat("line ", error.source().begin.line,
               " is not valid TOML: ", printable(error.description())));
  }
  read(table, 0);
  if (const auto version = take<int64_t>("version").value_or(1); version != kVersion) {
    refuse(cat("version is ", version, ", and this Cloche reads version ", kVersion,
               "; correct it, or upgrade Cloche"));
  }
}

TomlFile TomlFile::load(const fs::path& path, Fault fault) {
  return {read_text_file(path, kMiB, fault), quote(path.native()), fault};
}

std::map<std::string, TomlFile> TomlFile::take_tables(const std::string& key) {
  known_.push_back(key);
  std::map<std::string, TomlFile> named;
  if (values_.erase(key) == 0) return named;
  const auto group = std::ranges::find(tables_, key, &TomlFile::name_);
  if (group == tables_.end() || group->tables_.size() != group->values_.size()) {
    refuse(cat(key, " must hold tables, each headed [", key, ".NAME]"));
  }
  for (TomlFile& table : group->tables_) {
    std::string name = table.name_;
    named.emplace(std::move(name), std::move(table));
  }
  return named;
}

void TomlFile::finish() const {
  if (values_.empty()) return;
  refuse(cat("unknown key ", quote(values_.begin()->first), "; the keys are ", join(known_, ", ")));
}

void TomlFile::refuse(std::string_view problem) const { fail(fault_, label_, ": ", problem); }

std::string_view TomlFile::describe(const Value& value) {
  constexpr std::array<std::string_view, std::variant_size_v<Value>> kNames = {
      "", "true or false", "a whole number", "a quoted string", "a list of quoted strings"};
  return kNames.at(value.index());
}

}  // namespace cloche
