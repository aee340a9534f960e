#include "store/store.h"

#include "base/hash.h"
#include "support.h"

namespace cloche::store {
namespace {

class StoreTest : public testing::Test {
 protected:
  Task<Files> build(bool fails) {
    ++builds;
    Files files;
    files["data"] = store.unnamed_file();
    write_all(files["data"].get(), std::string(kMiB, 'x'), "a file");
    co_await sleep_for(15ms);  // Longer than a tick of file times, which order the entries.
    if (fails) fail(Fault::BuildFailed, "no luck");
    co_return files;
  }
  Task<> fetch(const std::string& name, std::optional<Entry>& entry, bool fails = false) {
    return assign(entry,
                  store.obtain({"snapshot", name, name}, [this, fails] { return build(fails); }));
  }
  Entry get(const std::string& name) {
    std::optional<Entry> entry;
    run_to_end(fetch(name, entry));
    return std::move(entry).value();  // NOLINT(bugprone-unchecked-optional-access)
  }
  std::vector<std::string> labels() {
    std::vector<std::string> found;
    for (const auto& entry : store.list()) found.push_back(entry.label);
    return found;
  }

  TemporaryFolder folder;
  Store store{folder / "cache", 5 * kMiB / 2, [](std::string_view /*line*/) { return true; }};
  int builds = 0;
};

TEST_F(StoreTest, ThoseWhoAskAtOnceShareOneBuild) {
  std::optional<Entry> one;
  std::optional<Entry> two;
  run_to_end(both(fetch("a", one), fetch("a", two)));
  EXPECT_EQ(builds, 1);
  EXPECT_TRUE(one && two);
}

TEST_F(StoreTest, AFailedOrCancelledBuildLeavesNothing) {
  std::optional<Entry> entry;
  EXPECT_EQ(error_of([&] { run_to_end(fetch("a", entry, true)); }), "no luck");
  run_to_end(either(fetch("a", entry), sleep_for(0ms)));
  EXPECT_TRUE(store.list().empty());
  EXPECT_TRUE(fs::is_empty(store.root() / "tmp"));
}

TEST_F(StoreTest, EachKindOfDamageCostsOneRebuild) {
  const fs::path path = get("a").path();
  const auto overwrite = [&](const char* name, const std::string& bytes) {
    fs::remove(path / name);
    write_file(path / name, bytes);
  };
  const std::vector<std::function<void()>> damages = {
      [&] { overwrite("data", "short"); },
      [&] { overwrite("data", std::string(kMiB, 'y')); },
      [&] { overwrite("manifest", std::string(200, 'z')); },
      [&] { fs::remove(path / "data"); },
      [&] { fs::remove_all(path), write_file(path, ""); },
  };
  for (const auto& damage : damages) {
    builds = 0;
    damage();
    EXPECT_EQ(read_at(get("a").file("data"), 0, 2 * kMiB), std::string(kMiB, 'x'));
    get("a");
    EXPECT_EQ(builds, 1);
  }
}

TEST_F(StoreTest, ACopiedFileIsCheckedAndKept) {
  const fs::path file = get("a").path() / "data";
  fs::remove(file);
  write_file(file, std::string(kMiB, 'x'));
  get("a");
  EXPECT_EQ(builds, 1);
  EXPECT_EQ(static_cast<int>(fs::status(file).permissions()), 0444);
}

TEST_F(StoreTest, TheCapEvictsTheLeastRecentlyUsedThatIsNotInUse) {
  for (const char* name : {"a", "b", "c"}) get(name);
  EXPECT_THAT(labels(), ElementsAre("c", "b"));
  const Entry in_use = get("b");
  for (const char* name : {"d", "e"}) get(name);
  EXPECT_THAT(labels(), ElementsAre("e", "b"));
}

TEST_F(StoreTest, ASweepRemovesOnlyAbandonedWork) {
  const Workspace busy = store.workspace();
  fs::create_directories(store.root() / "tmp/abandoned/deep");
  store.sweep();
  EXPECT_TRUE(fs::exists(busy.path()));
  EXPECT_FALSE(fs::exists(store.root() / "tmp/abandoned"));
}

TEST(Files, ALackOfDescriptorsIsNotTakenForAnAbsentFile) {
  EXPECT_EQ(read_file_if_any("/absent"), "");
  const auto read_without_any = [] {
    const NoSpareDescriptors meanwhile;
    read_file_if_any("/proc/self/cgroup");
  };
  EXPECT_THAT(error_of(read_without_any), HasSubstr("ulimit -n"));
}

TEST(SparseFiles, CopiesAndDigestsDependOnContentAlone) {
  const std::string content = std::string(2 * kMiB + 5, '\0') + "data" + std::string(kMiB, '\0');
  const Fd dense = sealed_file("dense", content);
  const Fd sparse = memory_file("sparse");
  copy_sparse(dense.get(), sparse.get(), "a file");
  EXPECT_TRUE(read_at(sparse.get(), 0, 4 * kMiB) == content);
  EXPECT_LT(status_of(sparse.get()).st_blocks, status_of(dense.get()).st_blocks);
  EXPECT_EQ(digest_of_file(sparse.get()), digest_of_file(dense.get()));
  const Fd shifted = sealed_file("shifted", content.substr(4 * kKiB) + std::string(4 * kKiB, '\0'));
  EXPECT_NE(digest_of_file(shifted.get()), digest_of_file(dense.get()));
}

}  // namespace
}  // namespace cloche::store
