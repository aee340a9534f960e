#include "guest/transfer.h"

#include <unistd.h>

#include <set>

#include "wire/extractor.h"
#include "wire/pattern.h"

namespace cloche::guest {
namespace {

class Transfer : public Job {
 public:
  using Job::Job;
  void ended(const Death& death) override {
    Job::ended(death);
    send(mux(), exit_of(death));
  }
};

class RootExtractor : public wire::Extractor {
  std::optional<Place> place(const wire::Entry& entry) override { return Place{"/", entry.name}; }
};

int unpack() {
  RootExtractor extractor;
  wire::ArchiveReader reader(extractor);
  for (std::string bytes; !(bytes = read_all(STDIN_FILENO, kChunk)).empty();) reader.feed(bytes);
  return 0;
}

void gather(wire::ArchiveWriter& archive, uint32_t item, const wire::Pattern& pattern) {
  std::error_code absent;
  fs::recursive_directory_iterator walk(pattern.base(),
                                        fs::directory_options::skip_permission_denied, absent);
  for (const auto& entry : walk) {
    const std::string name = entry.path().lexically_relative(pattern.base());
    const bool selected = pattern.selects(name);
    if (selected && entry.exists(absent)) archive.add_tree(item, entry, name);
    if (selected || !pattern.may_select_beneath(name)) walk.disable_recursion_pending();
  }
}

int pack(const std::vector<std::string>& patterns, const std::vector<std::string>& own_files) {
  std::set<fs::path> hidden;
  for (const auto& name : own_files) hidden.insert(wire::in_guest(name));
  for (const auto& pattern : patterns) hidden.erase(wire::in_guest(pattern));
  std::vector<fs::path> unreadable;
  wire::ArchiveWriter archive(UINT64_MAX, [&](const fs::path& path) {
    if (hidden.contains(path)) return false;
    std::error_code ignored;
    const int needed = fs::is_directory(path, ignored) ? R_OK | X_OK : R_OK;
    if (access(path.c_str(), needed) == 0 || errno != EACCES) return true;
    unreadable.push_back(path);
    return false;
  });
  for (uint32_t item = 0; item < patterns.size(); ++item) {
    gather(archive, item, wire::Pattern(patterns[item]));
  }
  for (std::string bytes; !(bytes = archive.next()).empty();) {
    write_all(STDOUT_FILENO, bytes, "the archive");
  }
  if (unreadable.empty()) return 0;
  fail(Fault::GuestFailure, "cannot read ", quote(unreadable[0].native()),
       unreadable.size() > 1 ? " and others" : "", ": ", describe_errno(EACCES));
}

}  // namespace

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Unpack& order) {
  return std::make_unique<Transfer>(mux, order.job, spawn(unpack));
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Pack& order,
                                    const std::vector<std::string>& own_files) {
  return std::make_unique<Transfer>(mux, order.job,
                                    spawn([&] { return pack(order.patterns, own_files); }));
}

}  // namespace cloche::guest
