// What to run, and within which limits. Every front end fills in this one type.
#pragma once

#include <map>
#include <optional>

#include "base/error.h"
#include "engine/config.h"
#include "image/spec.h"
#include "jail/isolation.h"
#include "wire/archive.h"
#include "wire/messages.h"

namespace cloche {

using wire::Language;

inline constexpr size_t kLargestCode = kMiB;

struct Upload {
  fs::path host;      // A file or a folder.
  std::string guest;  // The name that it gets there.
};

// An upload that came with the request. `entry.name` is its path in the guest, as it was given.
struct InlineFile {
  wire::Entry entry;
  std::string content;
};

// Numbers are wide and signed, so that `validate` can repeat whatever was asked for.
struct Request {
  std::string id;
  std::string code;
  Language language = Language::Python;
  std::vector<std::string> args;
  std::map<std::string, std::string> env_vars;
  std::vector<Upload> files;
  std::vector<InlineFile> inline_files;
  std::vector<std::string> download;

  double timeout = 30;
  int64_t memory_mb = 512;
  double cpus = 1;
  int64_t disk_mb = 1024;
  int64_t max_processes = 256;
  struct Limits {
    std::optional<double> open_files, file_mb, cpu_seconds, disk_read_mb_s, disk_write_mb_s;
    std::optional<double> max_stdout, max_stderr, connections, stack_mb;
  } limits;

  std::vector<std::string> packages;
  bool validate_packages = true;
  net::Access network;

  std::string image = "default";
  std::string backend;  // Empty leaves it to the operator.
  std::vector<Layer> require;
  bool cold = false;
  size_t max_display_bytes = 16 * kMiB;  // A server may lower it.

  [[nodiscard]] size_t max_stdout() const;
  [[nodiscard]] size_t max_stderr() const;
  [[nodiscard]] size_t max_connections() const;
  [[nodiscard]] wire::Registry registry() const;
  // The packages, in one order and each once. Throws InvalidRequest.
  [[nodiscard]] std::vector<image::Spec> specs() const;
  [[nodiscard]] bool has_uploads() const { return !files.empty() || !inline_files.empty(); }
};

// The usual defaults, lowered to any ceiling that the operator has set below them.
Request default_request(const Ceilings& ceilings);

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(Fault::InvalidRequest, parts...);
}

// These throw InvalidRequest, with the field, the value and the limit in the message.
Language parse_language(std::string_view name);
std::string parse_backend(std::string_view name);
Layer parse_layer(std::string_view name);
void set_limit(Request& request, std::string_view name, double value);
void validate(const Request& request, const Ceilings& ceilings);

void check_guest_path(std::string_view field, const std::string& path);
void check_downloads(const std::vector<std::string>& patterns);

// The entries of `limits` that are set.
std::vector<std::pair<std::string_view, double>> limits_in(const Request& request);
std::optional<Language> find_language(std::string_view name);
std::string_view name_of(Language language);
bool is_variable_name(std::string_view name);

}  // namespace cloche
