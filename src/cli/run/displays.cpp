#include "cli/run/displays.h"

#include "api/json/exact.h"
#include "api/json/values.h"
#include "base/base64.h"
#include "base/text.h"
#include "wire/extractor.h"

namespace cloche::cli {
namespace {

struct Format {
  std::string_view type, suffix;
  bool is_binary = false;
};

constexpr auto kFormats = std::to_array<Format>({
    {"image/png", ".png", true},
    {"image/jpeg", ".jpg", true},
    {"image/svg+xml", ".svg"},
    {"application/pdf", ".pdf", true},
    {"text/html", ".html"},
    {"text/markdown", ".md"},
    {"text/latex", ".tex"},
    {"application/json", ".json"},
    {"text/plain", ".txt"},
});

class FolderWriter : public wire::Extractor {
 public:
  explicit FolderWriter(fs::path folder) : folder_(std::move(folder)) {}

 private:
  std::optional<Place> place(const wire::Entry& entry) override {
    return Place{folder_, entry.name};
  }

  fs::path folder_;
};

// Returns the file's suffix and content. A display of no known format is saved whole, as JSON.
std::pair<std::string_view, std::string> file_for(const boost::json::object& bundle) {
  for (const auto& [type, suffix, is_binary] : kFormats) {
    const auto* data = bundle.if_contains(type);
    if (data == nullptr) continue;
    if (!data->is_string() || exact_number_in(*data) || suffix == ".json")
      return {".json", to_text(*data)};
    const std::string_view text = data->get_string();
    if (auto bytes = is_binary ? from_base64(text) : std::string(text))
      return {suffix, std::move(*bytes)};
  }
  return {".json", to_text(bundle)};
}

}  // namespace

std::vector<std::string> save_displays(const boost::json::array& displays, const fs::path& folder) {
  FolderWriter writer(folder);
  std::vector<std::string> paths;
  for (const auto& bundle : displays) {
    const auto [suffix, content] = file_for(bundle.as_object());
    const std::string name = cat(paths.size() + 1, suffix);
    writer.begin({.name = name, .modified = std::time(nullptr)});
    writer.content(content);
    writer.end();
    paths.push_back(folder / name);
  }
  return paths;
}

}  // namespace cloche::cli
