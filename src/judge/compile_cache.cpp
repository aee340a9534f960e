#include "judge/compile_cache.h"

#include "base/codec.h"
#include "base/hash.h"

namespace cloche {
namespace {

constexpr size_t kMostEntries = 1000;
constexpr size_t kMostBytes = 128 * kMiB;

std::string key_of(const std::string& scope, const RunSpec& run) {
  std::string inputs = cat(encode(scope), name_of(run.sandbox.language), encode(run.exec.code),
                           encode(run.exec.env_vars));
  for (const auto& [entry, content] : run.files.inline_files)
    inputs += cat(encode(entry.name), digest_of(content));
  return digest_of(inputs);
}

}  // namespace

Task<CompileCache::SharedCompiled> CompileCache::obtain(std::string scope, const RunSpec& run,
                                                        Task<Compiled> compiling) {
  const std::string key = key_of(scope, run);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    entries_.emplace_front(std::make_shared<Entry>())->key = key;
  }
  const std::shared_ptr<Entry> entry = entries_.front();
  trim();
  const Mutex::Lock lock(entry->mutex);
  co_await lock.acquire();
  if (entry->compiled) co_return entry->compiled;
  Compiled fresh = co_await std::move(compiling);
  const auto compiled = std::make_shared<const Compiled>(std::move(fresh));
  if (compiled->result.status == Status::Exited) entry->compiled = compiled;
  trim();
  co_return compiled;
}

void CompileCache::trim() {
  size_t count = 0;
  size_t bytes = 0;
  std::erase_if(entries_, [&](const auto& entry) {
    if (entry->compiled && entry->compiled->program) bytes += entry->compiled->program->size();
    return ++count > kMostEntries || bytes > kMostBytes;
  });
}

}  // namespace cloche
