#include "server/e2b/usage_log.h"

namespace cloche::server::e2b {
namespace {

constexpr Duration kSampleInterval = 5s;
constexpr size_t kMostSamples = 1h / kSampleInterval;

}  // namespace

Task<> UsageLog::maintain(const SessionRegistry& sessions) {
  while (true) {
    co_await sleep_for(kSampleInterval);
    auto earlier = std::exchange(samples_, {});
    sessions.for_each([&](const Session& session) {
      if (session.spec().annotation.empty()) return;
      samples_.insert(earlier.extract(session.id()));
      try {
        of(session);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the log has a gap.
      }
    });
  }
}

const std::deque<UsageLog::Sample>& UsageLog::of(const Session& session) {
  std::deque<Sample>& samples = samples_[session.id()];
  const double now = unix_seconds();
  const Sample last =
      samples.empty() ? Sample{.time = now - in_seconds(session.age())} : samples.back();
  if (session.sandbox().is_paused() || now < last.time + 1) return samples;
  const SessionSandbox::Usage usage = session.sandbox().usage();
  samples.push_back(
      {now, usage, std::max(in_seconds(usage.cpu - last.usage.cpu), 0.0) / (now - last.time)});
  if (samples.size() > kMostSamples) samples.pop_front();
  return samples;
}

}  // namespace cloche::server::e2b
