#include "config/setting_reader.h"

#include <pwd.h>
#include <unistd.h>

#include <boost/algorithm/string/case_conv.hpp>

namespace cloche {
namespace {

std::string variable_for(const std::string& key) { return "CLOCHE_" + boost::to_upper_copy(key); }

}  // namespace

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

fs::path home_folder() {
  if (const auto path = variable("HOME"); !path.empty()) return path;
  const passwd* user = getpwuid(geteuid());
  return user != nullptr ? user->pw_dir : "/nonexistent";
}

std::string SettingReader::text_for(const std::string& key) const {
  return reads_environment_ ? variable(variable_for(key)) : "";
}

void SettingReader::refuse(const std::string& key, std::string_view problem) const {
  if (text_for(key).empty()) file_.refuse(cat(key, ' ', problem));
  fail(Fault::InvalidConfig, variable_for(key), ' ', problem);
}

void SettingReader::read(const std::string& key, std::string& value) {
  value = file_.take<std::string>(key).value_or(value);
  if (const auto text = text_for(key); !text.empty()) value = text;
  if (value.find('\0') != std::string::npos) refuse(key, "holds a NUL; remove it");
}

void SettingReader::read(const std::string& key, bool& value) {
  std::optional<bool> given;
  read(key, given);
  value = given.value_or(value);
}

void SettingReader::read(const std::string& key, std::optional<bool>& value) {
  if (const auto given = file_.take<bool>(key)) value = given;
  const std::string word = lowercase(text_for(key));
  if (word.empty()) return;
  value = word == "1" || word == "true" || word == "yes" || word == "on";
  if (value == false && word != "0" && word != "false" && word != "no" && word != "off") {
    refuse(key, cat("is ", quote(text_for(key)), "; it must be true or false"));
  }
}

void SettingReader::read(const std::string& key, int64_t& value, int64_t least, int64_t most) {
  auto given = file_.take<int64_t>(key);
  const std::string text = text_for(key);
  if (!text.empty()) given = parse_number<int64_t>(text).value_or(INT64_MIN);
  if (!given) return;
  value = *given;
  if (value >= least && value <= most) return;
  refuse(key, cat("is ", text.empty() ? cat(value) : quote(text),
                  "; it must be a whole number from ", least, " to ", most));
}

bool SettingReader::read(const std::string& key, std::vector<std::string>& values) {
  const auto given = file_.take<std::vector<std::string>>(key);
  values = given.value_or(values);
  const std::string text = text_for(key);
  if (text.empty()) return given.has_value();
  values.clear();
  for (const auto item : split(text, ',')) {
    if (!trim(item).empty()) values.emplace_back(trim(item));
  }
  return true;
}

std::string SettingReader::resolve(const std::string& key, const std::string& path) const {
  if (path.starts_with("~/")) return home_folder() / path.substr(2);
  return path.empty() || path == "-" || !text_for(key).empty() ? path : (folder_ / path).native();
}

void SettingReader::read_path(const std::string& key, std::string& path) {
  read(key, path);
  path = resolve(key, path);
}

}  // namespace cloche
