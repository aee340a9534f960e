#include "engine/config.h"

#include <pwd.h>
#include <unistd.h>

#include <boost/algorithm/string/case_conv.hpp>

#include "base/toml_file.h"

namespace cloche {
namespace {

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

fs::path home() {
  if (const auto path = variable("HOME"); !path.empty()) return path;
  const passwd* user = getpwuid(geteuid());
  return user != nullptr ? user->pw_dir : "/nonexistent";
}

fs::path xdg_folder(const std::string& name, const char* fallback) {
  const fs::path path = variable(name);
  return path.is_absolute() ? path : home() / fallback;
}

// Reads each setting from its variable, or else from the file.
class Reader {
 public:
  explicit Reader(TomlFile file) : file_(std::move(file)) {}

  void read(const std::string& key, std::string& value) {
    if (const auto text = look_up(key, value); !text.empty()) value = text;
    if (value.find('\0') != std::string::npos) file_.refuse(cat("remove the NUL from ", key));
  }

  void read(const std::string& key, bool& value) {
    const std::string text = look_up(key, value);
    if (text.empty()) return;
    const std::string word = lowercase(text);
    value = word == "1" || word == "true" || word == "yes" || word == "on";
    if (!value && word != "0" && word != "false" && word != "no" && word != "off") {
      refuse_variable(key, text, "true or false");
    }
  }

  void read(const std::string& key, int64_t& value, int64_t least, int64_t most) {
    const std::string text = look_up(key, value);
    if (!text.empty()) value = parse_number<int64_t>(text).value_or(-1);
    if (value >= least && value <= most) return;
    const std::string wanted = cat("a whole number from ", least, " to ", most);
    if (!text.empty()) refuse_variable(key, text, wanted);
    file_.refuse(cat(key, " is ", value, "; it must be ", wanted));
  }

  void finish() const { file_.finish(); }

 private:
  static std::string variable_for(const std::string& key) {
    return "CLOCHE_" + boost::to_upper_copy(key);
  }

  [[noreturn]] static void refuse_variable(const std::string& key, std::string_view text,
                                           std::string_view wanted) {
    fail(Fault::InvalidConfig, variable_for(key), " is ", quote(text), "; it must be ", wanted);
  }

  // Takes the file's value, if it has one, and returns the variable's text.
  template <class T>
  std::string look_up(const std::string& key, T& value) {
    value = file_.take<T>(key).value_or(value);
    return variable(variable_for(key));
  }

  TomlFile file_;
};

}  // namespace

Config load_config() {
  Config config;
  const fs::path folder = xdg_folder("XDG_CONFIG_HOME", ".config");
  std::error_code unreadable;
  const bool is_loose = !fs::exists(folder / "cloche/cloche.toml", unreadable) &&
                        fs::exists(folder / "cloche.toml", unreadable);
  const std::string chosen = variable("CLOCHE_CONFIG");
  config.file = folder / (is_loose ? "cloche.toml" : "cloche/cloche.toml");
  if (!chosen.empty()) config.file = chosen;
  Reader reader(!chosen.empty() || fs::exists(config.file, unreadable)
                    ? TomlFile::load(config.file, Fault::InvalidConfig)
                    : TomlFile("", "", Fault::InvalidConfig));

  reader.read("cache_dir", config.cache_dir);
  reader.read("cache_max_mb", config.cache_max_mb, 0, INT32_MAX);
  reader.read("offline", config.offline);
  reader.read("max_memory_mb", config.max_memory_mb, 64, 512 * 1024L);
  reader.read("max_disk_mb", config.max_disk_mb, 1, 4096 * 1024L);
  reader.read("max_cpus", config.max_cpus, 1, 128);
  reader.read("qemu", config.qemu);
  reader.read("kvm", config.kvm);
  reader.read("vmm_user", config.vmm_user);
  reader.read("allow_unjailed", config.allow_unjailed);
  reader.finish();

  if (config.cache_dir.empty()) {
    config.cache_dir = xdg_folder("XDG_CACHE_HOME", ".cache") / "cloche";
  } else if (config.cache_dir.starts_with("~/")) {
    config.cache_dir = home() / config.cache_dir.substr(2);
  } else if (variable("CLOCHE_CACHE_DIR").empty()) {
    config.cache_dir = config.file.parent_path() / config.cache_dir;
  }
  return config;
}

}  // namespace cloche
