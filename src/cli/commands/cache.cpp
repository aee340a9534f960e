// `cloche cache list` and `cloche cache prune`
#include <boost/json/array.hpp>

#include "cli/commands.h"
#include "store/store.h"

namespace cloche::cli {
namespace {

store::Store open_store(const Context& context) {
  return {context.config.images.cache_dir, context.config.images.cache_max_mb * kMiB,
          context.console.progress()};
}

uint64_t megabytes(const std::vector<store::Listing>& entries) {
  uint64_t bytes = 0;
  for (const auto& entry : entries) bytes += entry.bytes;
  return (bytes + kMiB / 2) / kMiB;
}

std::string row(std::string kind, std::string size, std::string used, std::string_view what) {
  kind.resize(10, ' ');
  used.resize(22, ' ');
  size.insert(0, 9 - std::min<size_t>(9, size.size()), ' ');
  return cat(kind, size, "  ", used, what);
}

}  // namespace

int list_cache(const Context& context) {
  const store::Store store = open_store(context);
  const auto entries = store.list();
  if (context.console.json) {
    boost::json::array list;
    for (const auto& entry : entries) {
      list.emplace_back(boost::json::object{
          {"kind", entry.kind},
          {"description", entry.label.empty() ? "damaged" : entry.label},
          {"bytes", entry.bytes},
          {"last_used", utc_text(entry.last_used.tv_sec)},
          {"path", to_utf8((store.root() / entry.kind / entry.name).native())}});
    }
    Console::print_json(list);
    return 0;
  }
  if (!entries.empty()) Console::print(row("KIND", "SIZE", "LAST USED", "WHAT"));
  for (const auto& entry : entries) {
    Console::print(row(entry.kind, cat(megabytes({entry}), " MB"), utc_text(entry.last_used.tv_sec),
                       entry.label.empty() ? "damaged" : entry.label));
  }
  Console::print(cat(megabytes(entries), " MB of ", context.config.images.cache_max_mb, " MB, in ",
                     printable(context.config.images.cache_dir)));
  return 0;
}

int prune_cache(const Context& context) {
  store::Store store = open_store(context);
  auto removed = store.evict(0, context.arguments.all ? "" : "snapshot");
  std::ranges::copy(store.evict(0, "tree"), std::back_inserter(removed));
  std::ranges::copy(store.evict(store.capacity()), std::back_inserter(removed));
  store.forget_facts();
  for (const auto& stuck : store.sweep()) {
    Console::complain(cat(quote(stuck.native()), " stays until the next image build removes it"));
  }
  const auto kept = store.list();
  Console::print(cat("removed ", removed.size(), " (", megabytes(removed), " MB); kept ",
                     kept.size(), " (", megabytes(kept), " MB)",
                     context.arguments.all && !kept.empty() ? " in use" : ""));
  return 0;
}

}  // namespace cloche::cli
