#include "backend/qemu/migration.h"

#include <unistd.h>

#include "support.h"

namespace cloche::backend::qemu {
namespace {

using namespace std::string_literals;

constexpr size_t kPageSize = 4096;
constexpr size_t kMemorySize = 64 * kPageSize;

std::string word(uint64_t number) {
  std::string bytes(8, '\0');
  for (size_t i = 0; i < 8; ++i) bytes[7 - i] = static_cast<char>(number >> (8 * i));
  return bytes;
}

std::string page(const std::string& block, uint64_t number, char fill) {
  const std::string content = fill == 0 ? "\0"s : std::string(kPageSize, fill);
  return cat(word((number * kPageSize) | (fill == 0 ? 2U : 8U)), static_cast<char>(block.size()),
             block, content);
}

std::string migration_of(const std::string& pages) {
  const std::string footer = word(0x10) + "\x7e\0\0\0\2"s;
  return cat("QEVM\0\0\0\3\1\0\0\0\2\3ram\0\0\0\0\0\0\0\4"s, word(kMemorySize | 4U), "\3ram",
             word(kMemorySize), word(0), footer, "\3\0\0\0\2"s, pages, footer, "the devices");
}

struct Split {
  explicit Split(const std::string& bytes, uint64_t most_bytes = kMiB) {
    const Fd stream = sealed_file("stream", bytes);
    check(ftruncate(memory.get(), kMemorySize), "get memory");
    split_migration(reopen(stream.get()).get(), {memory.get(), state.get()}, most_bytes, 60s);
  }
  Fd memory = memory_file("memory"), state = memory_file("state");
};

TEST(Migration, TheLastOfEachPageGoesToTheMemoryAndAllElseStays) {
  const std::string firmware = page("rom", 0, 'r');
  const Split split(migration_of(page("ram", 1, 'a') + page("ram", 2, 'b') + firmware +
                                 page("ram", 1, 0) + page("ram", 2, 'c') + page("ram", 9, 0)));
  EXPECT_EQ(read_at(split.memory.get(), 0, 3 * kPageSize),
            std::string(2 * kPageSize, '\0') + std::string(kPageSize, 'c'));
  EXPECT_EQ(bytes_used_by(split.memory.get()), 2 * kPageSize);
  EXPECT_EQ(read_at(split.state.get(), 0, kMiB), migration_of(firmware));
}

TEST(Migration, AStreamThatIsCutOrReachesPastTheMemoryIsRefused) {
  const std::string whole = migration_of(page("ram", 1, 'a'));
  for (size_t size = 0; size < whole.find("the devices"); size += size < 100 ? 1 : 61)
    EXPECT_THAT(error_of([&] { Split(whole.substr(0, size)); }), HasSubstr("whole")) << size;
  EXPECT_THAT(error_of([] { Split(migration_of(page("ram", 64, 'a'))); }), HasSubstr("whole"));
  EXPECT_THAT(error_of([&] { Split(whole, kPageSize); }), HasSubstr("too large"));
}

}  // namespace
}  // namespace cloche::backend::qemu
