// A folder of entries, which any number of processes may share. One is the cache, and disposable.
// Another holds the images that the user has named.
//
//   v1/KIND/KEY/    entries, which appear and vanish by one rename
//   v1/facts/KEY    small answers that were slow to find
//   v1/tmp/         work in progress, locked by the process that does it
//   v1/lock         a byte of it is locked while a key is being built
#pragma once

#include <ctime>
#include <memory>

#include "base/progress.h"
#include "io/async.h"
#include "store/entry.h"

namespace cloche::store {

struct Key {
  // "image", "layer", "pins" (which layer some packages lead to), "snapshot", "tree", or "build" (a
  // step or an upload of a template's build).
  std::string kind;
  std::string inputs;  // Everything that the content depends on.
  std::string label;   // For people.

  [[nodiscard]] std::string name() const;  // KIND/KEY
};

using Build = std::function<Task<Files>()>;

struct Listing {
  std::string kind, name, label;
  uint64_t bytes = 0;
  timespec last_used{};
};

// A folder for work in progress. The destructor removes it, or else a later sweep does.
class Workspace {
 public:
  explicit Workspace(const fs::path& parent);
  Workspace(const Workspace&) = delete;
  ~Workspace();
  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  Fd lock_;
};

class Store {
 public:
  Store(const fs::path& folder, uint64_t capacity, Progress progress,
        std::string_view role = "CACHE");

  [[nodiscard]] std::optional<Entry> find(const Key& key) const;
  // Finds the entry, or builds it. If several callers ask at once, one builds and the rest wait. An
  // entry that `is_acceptable` rejects stays until the new one is whole.
  Task<Entry> obtain(Key key, Build build, std::function<bool(const Entry&)> is_acceptable = {});
  // The same for an entry that is a folder, which `fill` makes at the path that it is given. It
  // returns the size. Its files are not checked again.
  Task<Entry> obtain_tree(Key key, std::function<Task<uint64_t>(fs::path)> fill);
  // Stores the entry, replacing any entry with the same key.
  Task<Entry> put(Key key, Files files);
  // The same for files of which some are `donor`'s. They are shared, if the disk is the same.
  Task<Entry> put(Key key, Files files, Entry donor);
  // False if there is none.
  bool erase(const Key& key);
  // Removes an entry that proved bad, unless someone has replaced it already.
  void discard(const Entry& entry);

  // A file on the cache's disk that vanishes with its last descriptor, unless it joins an entry.
  [[nodiscard]] Fd unnamed_file() const;
  [[nodiscard]] Workspace workspace() const { return Workspace(root_ / "tmp"); }

  [[nodiscard]] std::string recall(std::string_view question) const;
  void remember(std::string_view question, std::string_view answer) const;
  // Tells every process not to try something again for a time.
  void defer(std::string_view topic, Duration time) const;
  [[nodiscard]] bool is_deferred(std::string_view topic) const;

  // The most recently used first.
  [[nodiscard]] std::vector<Listing> list() const;
  // Removes the least recently used entries that nobody is using, until at most `bytes` remain.
  // Damaged ones go in any case. A `kind` confines it to entries of that kind.
  std::vector<Listing> evict(uint64_t bytes, std::string_view kind = "");
  // Frees `bytes`, or else nothing, from the least recently used entries that are quick to make
  // again and have not been used for a minute. False if they are too few.
  bool evict_for(uint64_t bytes);
  void forget_facts() const;
  // Removes abandoned work, and returns what it could not: files of subordinate uids.
  std::vector<fs::path> sweep();

  [[nodiscard]] const fs::path& root() const { return root_; }
  [[nodiscard]] uint64_t free_bytes() const;
  // The same, less what running sandboxes may still write.
  [[nodiscard]] uint64_t spare_bytes() const;
  // True once what a caller sends must no longer be written here.
  [[nodiscard]] bool is_nearly_full() const { return spare_bytes() < 256 * kMiB; }
  void set_promised_bytes(std::function<uint64_t()> promised) { promised_ = std::move(promised); }
  [[nodiscard]] uint64_t capacity() const { return capacity_; }
  // Callers decide how much their builds store, so those entries make room for each other first.
  [[nodiscard]] uint64_t capacity_for_builds() const { return capacity_ / 4; }

 private:
  struct Opened {
    Entry::Weak entry;
    Clock::time_point until;
  };

  [[nodiscard]] fs::path folder_of(const Key& key) const;
  Task<Fd> lock(const Key& key);
  Task<Entry> publish(const Key& key, Files files, fs::path tree = fs::path(),
                      const Entry* donor = nullptr);
  void copy_to_cache_disk(Fd& file) const;
  void remove(const fs::path& folder);

  fs::path root_;
  uint64_t capacity_;
  std::function<uint64_t()> promised_;
  Progress progress_;
  mutable std::map<std::string, Opened> opened_;  // By kind and inputs.
};

}  // namespace cloche::store
