// Python plays a VMM that has been taken over. These run with whatever layers the host has;
// e2e/test_hosts.py runs them again with layers taken away. Every target is the test's own.
#include "jail/jail.h"

#include <sys/prctl.h>

#include "support.h"

namespace cloche::jail {
namespace {

class JailTest : public testing::Test {
 protected:
  void SetUp() override {
    run_to_end(jail.probe_namespaces());
    fs::permissions(folder / "", fs::perms::all);
    write_file(folder / "snapshot", "trusted");
    fs::permissions(folder / "snapshot", static_cast<fs::perms>(0444));
    snapshot = open_file(folder / "snapshot", O_RDONLY);
  }

  // "done", or the name of the error that the statement met. `snapshot` is a granted path.
  std::string attempt(const std::string& statement) {
    JailSpec spec;
    spec.limits.memory_bytes = 128 * kMiB;
    spec.plan.largest_file = kMiB;
    spec.plan.readable_paths = {"/usr", "/lib", "/lib64"};
    const std::string program =
        cat("import errno, fcntl, os, socket\nsnapshot = '", spec.pass_readable(snapshot.get()),
            "'\ntry:\n  ", statement, "\n  print('done')\nexcept OSError as e:\n",
            "  print(errno.errorcode[e.errno])");
    spec.plan.argv = {"/usr/bin/python3", "-IS", "-c", program};
    std::string output;
    run_to_end(assign(output, serve_time(spec)));
    return std::string(trim(output));
  }
  Task<std::string> serve_time(JailSpec spec) {
    const JailedProcess jailed = co_await jail.start(spec);
    co_await within(1min, jailed.until_ended());
    co_return jailed.output();
  }

  TemporaryFolder folder;
  Fd helper = sealed_file(
      "cloche-jail", read_file(fs::read_symlink("/proc/self/exe").replace_filename("cloche-jail")));
  Jail jail{helper.get(), "nobody"};
  Fd snapshot;
};

auto is_refused() {
  return testing::AnyOf("EACCES", "EPERM", "ENOENT", "ENOSYS", "EROFS", "EBADF");
}

TEST_F(JailTest, ItCanReadWhatItWasGrantedButNotChangeIt) {
  EXPECT_EQ(attempt("assert open(snapshot).read() == 'trusted'"), "done");
  for (const char* deed :
       {"open(snapshot, 'r+')", "os.open(snapshot, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(snapshot, 0)", "os.write(7, b'x')", "os.chmod(snapshot, 0o666)",
        "os.fchmod(7, 0o666)", "os.utime(7, (0, 0))", "os.setxattr(7, 'user.a', b'')",
        "fcntl.flock(7, fcntl.LOCK_EX)", "import mmap; mmap.mmap(7, 0)"}) {
    EXPECT_THAT(attempt(deed), is_refused()) << deed;
  }
  EXPECT_EQ(read_file(folder / "snapshot"), "trusted");
}

TEST_F(JailTest, ItReachesNoOtherFile) {
  write_file(folder / "secret", "for everyone but the VMM");
  EXPECT_THAT(attempt(cat("open('", folder / "secret", "')")), is_refused());
  EXPECT_THAT(attempt(cat("os.listdir('", folder / "", "')")), is_refused());
  EXPECT_THAT(attempt(cat("open('", folder / "new", "', 'a')")), is_refused());
  EXPECT_EQ(attempt(cat("os.open('", folder / "secret", "', 3 | os.O_TRUNC)")), "ENOSYS");
  EXPECT_THAT(attempt(cat("os.unlink('", folder / "snapshot", "')")), is_refused());
}

TEST_F(JailTest, ItCanMakeNoSocket) {
  for (const char* family : {"AF_INET", "AF_INET6", "AF_UNIX", "AF_NETLINK"}) {
    EXPECT_EQ(attempt(cat("socket.socket(socket.", family, ")")), "ENOSYS");
  }
}

TEST_F(JailTest, ItReachesNoOtherProcessAndStartsNone) {
  EXPECT_THAT(attempt(cat("os.kill(", getpid(), ", 0)")), is_refused());
  EXPECT_THAT(attempt(cat("open('/proc/", getpid(), "/cmdline')")), is_refused());
  EXPECT_THAT(attempt(cat("fcntl.fcntl(1, fcntl.F_SETOWN, ", getpid(), ")")), is_refused());
  EXPECT_THAT(attempt("os.fork()"), is_refused());
  EXPECT_THAT(attempt("os.setsid()"), is_refused());
}

// Firecracker does this on aarch64. The kernel may still refuse, but not as the filter does.
TEST_F(JailTest, ItMayTurnOnAMitigationAndUseNoOtherControl) {
  const auto control = [&](int option) {
    return attempt(cat("import ctypes\n  if ctypes.CDLL(None, use_errno=True).prctl(", option,
                       ", 0, 4, 0, 0): raise OSError(ctypes.get_errno(), '')"));
  };
  EXPECT_NE(control(PR_SET_SPECULATION_CTRL), "ENOSYS");
  EXPECT_EQ(control(PR_SET_PDEATHSIG), "ENOSYS");
}

TEST_F(JailTest, ItInheritsNothing) {
  const Fd careless(fcntl(snapshot.get(), F_DUPFD, 50));
  EXPECT_EQ(attempt(cat("os.fstat(", careless.get(), ")")), "EBADF");
  for (int fd = kPlanFd; fd <= kFirstGranted + 1; ++fd) {
    EXPECT_EQ(attempt(cat("os.fstat(", fd, ")")), fd == kFirstGranted ? "done" : "EBADF") << fd;
  }
  EXPECT_EQ(attempt("assert os.getuid() != 0 and set(os.environ) <= {'LC_CTYPE'}"), "done");
}

TEST_F(JailTest, TheCgroupCapsItsMemory) {
  if (!jail.isolation().has(IsolationLayer::Cgroup))
    GTEST_SKIP() << "this host grants us no cgroups";
  EXPECT_EQ(attempt("b'x' * (32 << 20)"), "done");
  EXPECT_EQ(attempt("b'x' * (256 << 20)"), "");
}

}  // namespace
}  // namespace cloche::jail
