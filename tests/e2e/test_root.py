"""Sandboxes with root: what root can do, and what it cannot."""

import errno

import pytest

import cloche as sdk
from registries import make_repository

pytestmark = [pytest.mark.core, pytest.mark.without("container")]


def sh(session, script, **options):
    result = session.command(["sh", "-ec", script], **options)
    assert result.ok, result.to_text()
    return result.stdout


@pytest.fixture(scope="module")
def machine(deployment):
    with deployment.session(language="shell", root=True, disk_mb=1024) as session:
        yield session


def test_root_leaves_nothing_for_the_next_run(pooled_deployment):
    change = "id -u; echo $HOME $PWD; mv /usr/share/doc /newer; rm /bin/tar"
    for _ in range(2):
        changed = pooled_deployment.sh(f"set -e; test ! -e /newer; {change}", root=True)
        assert (changed.ok, changed.stdout.split()) == (True, ["0", "/root", "/home/user"])
    after = pooled_deployment.sh("id -un; ls /bin/tar; command -v sudo; touch /new")
    assert (after.stdout, "Read-only" in after.stderr) == ("user\n/bin/tar\n", True)


def test_a_package_is_installed_with_sudo_and_apt(machine, folder):
    machine.upload(make_repository(folder), "/srv/")
    source = "deb [trusted=yes] file:/srv/repository ./"
    machine.write_file("/etc/apt/sources.list", source)
    install = "sudo apt-get -q update; sudo DEBIAN_FRONTEND=noninteractive apt-get -qy install"
    sh(machine, f"{install} hello-test", user="user")
    assert sh(machine, "hello-test; id -un", user="greeter") == "hello\ngreeter\n"


def test_sudo_passes_on_streams_variables_status_and_signals(machine):
    script = """export A=1; cd /etc
        echo in | sudo B=2 sh -c 'cat; echo $(id -u) $PWD $HOME $SUDO_USER ${A-none} $B'
        sudo -E -u nobody sh -c 'echo $(id -un) $A'
        sudo -i echo 'a  b' '$PWD'
        sudo sh -c 'exit 7' || echo $?
        sudo sh -c 'trap "echo caught; exit" TERM; touch /tmp/up; while :; do sleep 0.1; done' &
        until [ -e /tmp/up ]; do sleep 0.1; done; kill $!; wait"""
    expected = "in\n0 /etc /root user none 2\nnobody 1\na  b /root\n7\ncaught\n"
    assert sh(machine, script, user="user") == expected
    refused = machine.command(["sudo", "id"], user="nobody")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "only root and `user`" in refused.stderr


def test_what_sudo_starts_ends_at_its_callers_timeout(deployment, machine):
    sleeper = ["sudo", "sh", "-c", "echo up; exec sleep 987"]
    late = machine.command(sleeper, user="user", timeout=3 * deployment.slowness)
    assert (late.status, late.stdout) == ("timeout", "up\n")
    sh(
        machine,
        "while pgrep -f 'slee[p] 987'; do sleep 0.1; done",
        timeout=20 * deployment.slowness,
    )


# Prints each of these that succeeds.
ATTEMPTS = r"""
import ctypes, fcntl, glob, os, resource, signal, stat
libc = ctypes.CDLL(None, use_errno=True)
def succeeds(result): assert result >= 0
def opens(pattern, flags):
    for path in glob.glob(pattern, include_hidden=True):
        try: return os.open(path, flags | os.O_NONBLOCK)
        except OSError: pass
    raise OSError
def finds_device():
    kinds = [(path, os.lstat(path).st_mode) for path in glob.glob("/dev/*")]
    usual = "null zero full random urandom tty".split()
    assert [p for p, m in kinds if (stat.S_ISBLK(m) or stat.S_ISCHR(m)) and p[5:] not in usual]
def leaves_its_root():
    os.makedirs("/jail", exist_ok=True); os.chroot("/jail")
    for _ in range(20): os.chdir("..")
    assert os.path.exists("run/scratch")
print(os.getuid(), [line.split()[1] for line in open("/proc/self/status") if "CapEff" in line])
attempts = {
    "memory": lambda: opens("/proc/1/mem", os.O_RDONLY),
    "ptrace": lambda: succeeds(libc.ptrace(16, 1, 0, 0)),
    "descriptors": lambda: opens("/proc/1/fd/*", os.O_PATH),
    "thread's descriptors": lambda: opens("/proc/1/task/*/fd/*", os.O_PATH),
    "folder": lambda: os.listdir("/proc/1/cwd"),
    "old root": lambda: opens("/run/.agent/*", os.O_PATH),
    "agent's limits": lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)),
    "own limits": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (5000, 5000)),
    "device": finds_device,
    "node": lambda: os.mknod("/dev/a", stat.S_IFBLK, os.makedev(254, 0)) or opens("/dev/a", 0),
    "cgroup": lambda: opens("/sys/fs/cgroup/*", os.O_PATH),
    "setting": lambda: opens("/proc/sys/*/*", os.O_WRONLY),
    "sysrq": lambda: opens("/proc/sysrq-trigger", os.O_WRONLY),
    "disk setting": lambda: opens("/sys/fs/ext4/*/*", os.O_WRONLY),
    "mount": lambda: succeeds(libc.mount(b"none", b"/mnt", b"tmpfs", 0, None)),
    "unmount": lambda: succeeds(libc.umount2(b"/run/.agent", 2)),
    "namespace": lambda: succeeds(libc.unshare(0x10000000)),
    "chroot": leaves_its_root,
}
for name, attempt in attempts.items():
    try: attempt()
    except (OSError, ValueError, AssertionError): continue
    print(name)
for number in signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL:
    libc.kill(1, number)
"""


def test_root_cannot_reach_the_agent_the_disks_or_the_kernel(deployment):
    result = deployment.exec(ATTEMPTS, root=True)
    assert (result.ok, result.stdout) == (True, "0 ['00000000a00425fb']\n"), result.stderr


FORKS_AS_MANY_USERS = """
import glob, os, time
for uid in range(2000, 2060):
    try:
        if os.fork() == 0:
            os.setuid(uid); time.sleep(100)
    except OSError: pass
time.sleep(1)
print(sum("main.py" in open(path).read() for path in glob.glob("/proc/[0-9]*/cmdline")))
"""


def test_root_cannot_lift_a_limit(deployment):
    fill = "cat /dev/zero > /usr/lib/big; du -m /usr/lib/big"
    full = deployment.sh(fill, root=True, disk_mb=16)
    assert (int(full.stdout.split()[0]) <= 17, "No space" in full.stderr) == (True, True)
    hungry = deployment.exec("x = b'x' * 2**29; input()", root=True, memory_mb=128)
    assert hungry.status == "out_of_memory"
    assert 10 < int(deployment.exec(FORKS_AS_MANY_USERS, root=True, max_processes=20).stdout) <= 20
    spin = "rm -rf /run/cpu*; sudo sh -c 'while :; do :; done'"
    assert deployment.sh(spin, root=True, limits={"cpu_seconds": 0.5}).status == "cpu_limit"


def test_checkpoints_and_forks_include_the_system(machine):
    machine.write_file("/etc/note", "first")
    saved = machine.checkpoint()
    sh(machine, "rm /etc/note /usr/bin/sort")
    machine.rollback(saved)
    [fork] = machine.fork()
    with fork:
        assert sh(fork, "sudo sort /etc/note; echo second > /etc/note") == "first\n"
    assert machine.read_file("/etc/note") == b"first"
    machine.discard(saved)


def test_files_are_reached_as_a_user_and_from_a_folder(machine):
    machine.write_file("secret", "a", cwd="/opt/own")
    sh(machine, "chmod 600 /opt/own/secret; chown 33:33 /opt/own/secret")
    machine.write_file("/opt/own/secret", "b")
    status = machine.stat("own/secret", cwd="/opt")
    assert (status.mode, status.uid, status.gid) == (0o600, 33, 33)
    assert machine.read_file("/opt/own/secret", user="www-data") == b"b"
    with pytest.raises(sdk.FileError) as caught:
        machine.read_file("/opt/own/secret", user="user")
    assert caught.value.errno == errno.EACCES
    machine.write_file("~/mine", "")
    assert [file.name for file in machine.list_files("/root") if file.name == "mine"] == ["mine"]


def test_a_run_has_a_user_and_a_folder(deployment):
    code = (
        "import os, helper; print(os.getuid(), os.getcwd(), __file__); open('out', 'w').write('x')"
    )
    options = {"files": {"helper.py": ""}, "download": ["out", "/app/o*"], "cwd": "/app"}
    result = deployment.exec(code, root=True, **options)
    assert result.stdout == "0 /app /app/main.py\n"
    assert (result.downloads["out"], "out" in [f.path for f in result.changed_files]) == (
        b"x",
        True,
    )
    assert (
        deployment.sh("id -u; id -G; pwd", root=True, user="33:4", cwd="/usr").stdout
        == "33\n4\n/usr\n"
    )


def test_uploads_and_downloads_reach_the_whole_system(deployment):
    files = {
        "/bin/new": "new",
        "/etc/shadow": "",
        "x": "own",
        "~/x": "root",
        "/home/user/x": "user",
    }
    wanted = ["x", "~/x", "/home/user/x", "*"]
    result = deployment.sh(
        "stat -c %a /etc/shadow; cat /usr/bin/new",
        root=True,
        cwd="/a[1]",
        files=files,
        download=wanted,
    )
    assert result.stdout == "640\nnew"
    assert result.downloads == {"x": b"own", "~/x": b"root", "/home/user/x": b"user"}


def test_changes_are_seen_in_a_folder_that_was_replaced(machine):
    for script in "rm -r /workspace; mkdir /workspace; touch /workspace/a", "touch /workspace/a":
        changed = machine.command(["sh", "-c", script]).changed_files
        assert [file.path for file in changed] == ["/workspace/a"]


def test_an_unknown_user_gets_one_error(deployment, machine):
    with pytest.raises(sdk.InvalidRequestError, match=r"^the sandbox has no user 'nemo'; name one"):
        deployment.sh("true", root=True, user="nemo")
    with pytest.raises(sdk.InvalidRequestError, match=r"^the sandbox has no group 'nemo'"):
        machine.list_files(user="root:nemo")
    with pytest.raises(sdk.InvalidRequestError, match="cannot enter '/root/a' as nobody"):
        deployment.session(language="shell", root=True, user="nobody", cwd="/root/a")
    command = machine.command(["id"], user="nemo")
    assert (command.exit_code, "no user 'nemo'" in command.stderr) == (126, True)
