#include "wire/archive.h"

#include "base/codec.h"
#include "support.h"
#include "wire/extractor.h"
#include "wire/pattern.h"

namespace cloche::wire {
namespace {

using namespace std::string_literals;

class Into : public Extractor {
 public:
  explicit Into(fs::path root) : root_(std::move(root)) {}

 private:
  std::optional<Place> place(const Entry& entry) override { return Place{root_, entry.name}; }
  fs::path root_;
};

void extract(const fs::path& root, const std::string& archive, size_t step = kChunk) {
  Into extractor(root);
  ArchiveReader reader(extractor);
  for (size_t at = 0; at < archive.size(); at += step) reader.feed(archive.substr(at, step));
}

std::string member(const Entry& entry, const std::string& content = "") {
  return encode(encode(entry)) + content;
}

TEST(Archive, CarriesATreeInPiecesOfAnySize) {
  const TemporaryFolder folder;
  fs::create_directories(folder / "tree/empty");
  write_file(folder / "tree/nothing", "");
  write_file(folder / "tree/売上 #1", std::string(kChunk + 1, 'x'));
  fs::permissions(folder / "tree/nothing", fs::perms::owner_all);
  fs::create_symlink("/etc/passwd", folder / "tree/link");
  ArchiveWriter writer(kMiB);
  writer.add_tree(0, folder / "tree", "copy");
  std::string archive;
  for (std::string bytes; !(bytes = writer.next()).empty();) archive += bytes;

  for (const size_t step : {1, 7, 100'000}) {
    const fs::path root = folder / cat(step);
    extract(root, archive, step);
    EXPECT_TRUE(fs::is_empty(root / "copy/empty"));
    EXPECT_EQ(read_file(root / "copy/売上 #1"), std::string(kChunk + 1, 'x'));
    EXPECT_EQ(access((root / "copy/nothing").c_str(), X_OK), 0);
    EXPECT_EQ(fs::read_symlink(root / "copy/link"), "/etc/passwd");
  }
}

TEST(Archive, RefusesNamesThatCouldLeaveTheRoot) {
  const TemporaryFolder folder;
  for (const auto& name : {""s, "."s, "../x"s, "a/../../x"s, "/x"s, "a//b"s, "a/"s, "..\0a"s}) {
    EXPECT_THAT(error_of([&] { extract(folder / "root", member({.name = name})); }),
                HasSubstr("the file name"));
  }
}

TEST(Archive, NeverWritesThroughALink) {
  const TemporaryFolder folder;
  fs::create_directories(folder / "root");
  fs::create_directories(folder / "outside");
  fs::create_symlink(folder / "outside", folder / "root/folder");
  fs::create_symlink(folder / "outside/file", folder / "root/file");
  EXPECT_THROW(extract(folder / "root", member({.name = "folder/x", .size = 1}, "x")), Error);
  extract(folder / "root", member({.name = "file", .size = 1}, "x"));
  EXPECT_EQ(read_file(folder / "root/file"), "x");
  EXPECT_TRUE(fs::is_empty(folder / "outside"));
}

TEST(Archive, AFileThatIsCutShortLeavesTheOldOneAlone) {
  const TemporaryFolder folder;
  write_file(folder / "file", "old");
  extract(folder / "", member({.name = "file", .size = 10}, "new"));
  EXPECT_EQ(read_file(folder / "file"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / ""), {}), 1);
}

TEST(Pattern, SelectsAsAShellWould) {
  const Pattern literal("out/report");
  EXPECT_EQ(literal.base(), "/home/user/out");
  EXPECT_TRUE(literal.selects("report") && literal.selects("report/deep/file"));
  EXPECT_FALSE(literal.selects("report2"));

  const Pattern images("~/*.png");
  EXPECT_TRUE(images.selects("a.png"));
  EXPECT_FALSE(images.selects(".hidden.png") || images.selects("sub/a.png"));

  const Pattern deep("/tmp/**/*.csv");
  EXPECT_EQ(deep.base(), "/tmp");
  EXPECT_TRUE(deep.selects("a.csv") && deep.selects("x/y/a.csv") && deep.may_select_beneath("x"));
  EXPECT_FALSE(deep.selects("x/a.txt") || deep.may_select_beneath(".git"));

  EXPECT_TRUE(Pattern("a[1].txt").selects("a[1].txt"));
}

}  // namespace
}  // namespace cloche::wire
