#include "session/output_log.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace cloche {
namespace {

using wire::Stdio;

TEST(OutputLog, EachReaderReadsFromItsOwnPosition) {
  OutputLog log;
  log.append(Stdio::Out, "one ");
  log.append(Stdio::Err, "e");
  const auto middle = log.end();
  log.append(Stdio::Out, "two");
  EXPECT_EQ(log.read(middle, {})[0].bytes, "two");
  EXPECT_EQ(log.read({0, 0}, {})[0].bytes, "one two");
  EXPECT_EQ(log.read({0, 0}, {})[1].bytes, "e");
  EXPECT_THROW(log.read({8, 0}, {}), Error);
}

TEST(OutputLog, OldOutputIsDroppedAndCounted) {
  OutputLog log;
  for (const char letter : {'a', 'b', 'c'}) log.append(Stdio::Out, std::string(kMiB, letter));
  const auto piece = log.read({0, 0}, {})[0];
  EXPECT_EQ(piece.size, 3 * kMiB);
  EXPECT_EQ(piece.bytes, std::string(kMiB, 'c'));
}

TEST(OutputLog, TheSlowestReaderHoldsTheWriterForAWhile) {
  OutputLog log;
  const Clock::time_point start = Clock::time_point() + 1h;
  log.read({0, 0}, start);
  log.append(Stdio::Out, std::string(kMiB, 'a'));
  EXPECT_EQ(log.has_room_at(Stdio::Out, 1), start + OutputLog::kPatience);
  EXPECT_LT(log.has_room_at(Stdio::Err, 1), start);
  log.read(log.end(), start + 1s);  // Another reader.
  EXPECT_EQ(log.has_room_at(Stdio::Out, 1), start + OutputLog::kPatience);
  log.read({0, 0}, start + 2s);
  EXPECT_LT(log.has_room_at(Stdio::Out, 1), start);
}

}  // namespace
}  // namespace cloche
