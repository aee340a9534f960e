// Reads each setting from its CLOCHE_* variable, or else from a file.
#pragma once

#include "base/toml_file.h"

namespace cloche {

// "" if it is not set.
std::string variable(const std::string& name);
fs::path home_folder();

// A value that is set nowhere stays as it is. Bad ones throw InvalidConfig.
class SettingReader {
 public:
  // Relative paths in the file start from `folder`.
  SettingReader(TomlFile file, fs::path folder, bool reads_environment)
      : file_(std::move(file)), folder_(std::move(folder)), reads_environment_(reads_environment) {}

  void read(const std::string& key, std::string& value);
  void read(const std::string& key, bool& value);
  void read(const std::string& key, std::optional<bool>& value);
  void read(const std::string& key, int64_t& value, int64_t least, int64_t most);
  // A variable has commas between the items. False if it is set nowhere.
  bool read(const std::string& key, std::vector<std::string>& values);
  void read_path(const std::string& key, std::string& path);
  // A relative path in the file starts from the file's folder.
  [[nodiscard]] std::string resolve(const std::string& key, const std::string& path) const;

  // A list of names, for which `parse` throws if it does not know one.
  template <class T, class Parse>
  bool read_names(const std::string& key, std::vector<T>& values, Parse parse) {
    std::vector<std::string> names;
    if (!read(key, names)) return false;
    values.clear();
    try {
      for (const auto& name : names) values.push_back(parse(name));
    } catch (const Error& error) {
      refuse(key, cat("has an ", error.what()));
    }
    return true;
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view problem) const;
  // For a table of this file's, which no variable overrides.
  [[nodiscard]] SettingReader for_table(TomlFile table) const {
    return {std::move(table), folder_, false};
  }
  TomlFile& file() { return file_; }

 private:
  [[nodiscard]] std::string text_for(const std::string& key) const;

  TomlFile file_;
  fs::path folder_;
  bool reads_environment_;
};

}  // namespace cloche
