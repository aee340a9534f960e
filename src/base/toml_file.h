// A versioned TOML file with errors that name the file, the key and the remedy.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/fd.h"

namespace cloche {

class TomlFile {
 public:
  static constexpr int64_t kVersion = 1;  // A file without `version` is read as version 1.

  TomlFile(std::string_view text, std::string label, Fault fault);
  static TomlFile load(const fs::path& path, Fault fault);

  // T is bool, int64_t, std::string or std::vector<std::string>.
  template <class T>
  std::optional<T> take(const std::string& key) {
    known_.push_back(key);
    const auto entry = values_.extract(key);
    if (!entry) return std::nullopt;
    if (const T* value = std::get_if<T>(&entry.mapped())) return *value;
    refuse(cat(key, " must be ", describe(T{})));
  }

  // The tables [key.NAME], by name.
  std::map<std::string, TomlFile> take_tables(const std::string& key);

  // Refuses any key that was not taken.
  void finish() const;
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  using Value = std::variant<std::monostate, bool, int64_t, std::string, std::vector<std::string>>;
  static std::string_view describe(const Value& value);
  TomlFile(std::string label, Fault fault) : label_(std::move(label)), fault_(fault) {}
  template <class Table>
  void read(const Table& table, int depth);

  std::string label_;
  Fault fault_;
  std::map<std::string, Value> values_;
  std::vector<std::string> known_;
  std::string name_;  // This table's key in its parent.
  std::vector<TomlFile> tables_;
};

}  // namespace cloche
