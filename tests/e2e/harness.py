"""Drives the real binary, and watches what it leaves on the host."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TESTED_BUILD", ROOT / "build"))
IS_SANITIZED = BUILD.name in ("sanitize", "threads")
# In seconds. It only makes a hang fail instead of block; the benchmarks measure speed.
HANG_TIMEOUT = 300


@dataclass(frozen=True)
class Cloche:
    cache: Path
    cwd: Path
    binary: Path = BUILD / "cloche"
    prefix: tuple = ()
    env: dict = field(default_factory=dict)
    backend: str | None = None

    def but(self, **changes):
        return replace(self, **changes)

    def environment(self):
        env = {k: v for k, v in os.environ.items() if not k.startswith("CLOCHE_")}
        env |= {"XDG_CONFIG_HOME": self.cwd / "config", "XDG_STATE_HOME": self.cwd / "state"}
        env |= {"XDG_DATA_HOME": self.cwd / "data"}
        env |= {"CLOCHE_BACKEND": self.backend} if self.backend else {}
        return {k: str(v) for k, v in (env | {"CLOCHE_CACHE_DIR": self.cache} | self.env).items()}

    def start(self, *args, **options):
        env = self.environment()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*self.prefix, self.binary, *args]
        return subprocess.Popen(command, env=env, cwd=self.cwd, **pipes | options)

    def __call__(self, *args, stdin=None):
        process = self.start(*args, **({} if stdin is None else {"stdin": subprocess.PIPE}))
        try:
            out, err = process.communicate(stdin, timeout=HANG_TIMEOUT)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def json(self, *args, stdin=None):
        """The result of `cloche run --json`, with a timeout that a slow host will not reach."""
        return json.loads(self("run", "--json", "-t", "200", *args, stdin=stdin).stdout)

    def result(self, code, *args, language="python", stdin=None):
        result = self.json("-l", language, "-c", code, *args, stdin=stdin)
        assert "error" not in result, result
        return result

    def out(self, code, *args, **options):
        """The stdout of code that must succeed without a word on stderr."""
        result = self.result(code, *args, **options)
        assert (result["status"], result["exit_code"], result["stderr"]) == ("exited", 0, ""), (
            result
        )
        return result["stdout"]

    def sh(self, code, *args, **options):
        return self.out(code, *args, language="shell", **options)

    def js(self, code, *args, **options):
        return self.out(code, *args, language="javascript", **options)

    def entries(self, kind):
        listing = json.loads(self("cache", "list", "--json").stdout)
        return [Path(entry["path"]) for entry in listing if entry["kind"] == kind]

    def leftovers(self):
        return list((self.cache / "v1/tmp").iterdir())


def usual_cache():
    home_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cloche"
    return Path(os.environ.get("CLOCHE_CACHE_DIR") or home_cache)


def link_tree(source, target):
    def link(old, new):
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    shutil.copytree(source, target, copy_function=link)


def share_image(source, cache):
    """Gives a cache the default image that another used last, as hard links. Never write to it."""
    for image in [path for path in source.entries("image") if (path / "python.tar").exists()][:1]:
        if not (cache / "v1/image" / image.name).exists():
            link_tree(image, cache / "v1/image" / image.name)


def in_own_mounts(script):
    """A prefix that runs `script` in a new mount namespace, and then the command."""
    if os.geteuid() != 0 or subprocess.call(["unshare", "--mount", "true"]) != 0:
        pytest.skip("this test mounts things, which takes a root that may make namespaces")
    return ("unshare", "--mount", "bash", "-ec", f'{script}; "$@"', "-")


@contextmanager
def small_disk(folder, megabytes):
    """Mounts a new ext4 on that folder, and yields the file that holds it."""
    if os.geteuid() != 0 or not os.path.exists("/dev/loop-control"):
        pytest.skip("this test mounts a disk, which takes root and loop devices")
    folder.mkdir()
    with (file := folder.with_suffix(".ext4")).open("w") as empty:
        empty.truncate(megabytes << 20)
    subprocess.check_call(["mkfs.ext4", "-q", "-m0", "-Elazy_journal_init", file])
    with mounted(file, folder):
        yield file


@contextmanager
def mounted(file, folder):
    subprocess.check_call(["mount", "-o", "loop,noinit_itable", file, folder])
    try:
        yield
    finally:
        subprocess.check_call(["umount", "--lazy", folder])


@contextmanager
def cache_on_small_disk(cloche, megabytes, kinds):
    """Yields a Cloche whose cache has its own disk, with the usual entries of those kinds."""
    with small_disk(cloche.cwd / "small", megabytes), ExitStack() as stack:
        cache = cloche.cwd / "small/cache"
        for kind in kinds:
            for entry in (cloche.cache / "v1" / kind).iterdir():
                (place := cache / "v1" / kind / entry.name).mkdir(parents=True)
                subprocess.check_call(["mount", "--bind", entry, place])
                stack.callback(subprocess.check_call, ["umount", "--lazy", place])
        shutil.copytree(cloche.cache / "v1/tree", cache / "v1/tree", symlinks=True)
        yield cloche.but(cache=cache)


@contextmanager
def filled(cloche, leaving_mb):
    """Fills the cache's disk, as another program on the host might."""
    path = cloche.cache / "other"
    try:
        with path.open("w") as file, suppress(OSError):  # A sandbox may take some meanwhile.
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(path).free - (leaving_mb << 20))
        yield
    finally:
        path.unlink()


@contextmanager
def delegated_cgroups(user):
    """Gives that user cgroups beneath our own. Yields a prefix that starts a command there."""
    own = dict(line.split(":", 2)[1:] for line in proc("self", "cgroup").splitlines())
    wanted = [name for name in own if {"memory", "cpu", "pids"} & set(name.split(","))]
    if os.geteuid() != 0 or not wanted:
        pytest.skip("this test hands cgroups over, which takes root and cgroup v1")
    name = f"delegated-{os.getpid()}"
    folders = [Path("/sys/fs/cgroup", each, own[each].lstrip("/"), name) for each in wanted]
    with ExitStack() as stack:
        for folder in folders:
            folder.mkdir()
            stack.callback(folder.rmdir)
            shutil.chown(folder, user)
        joins = "".join(f"echo 0 > '{folder}/cgroup.procs'; " for folder in folders)
        yield "sh", "-ec", f'{joins} exec "$@"', "-"


def eventually(condition, pause=0.005):
    deadline = time.monotonic() + HANG_TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "this never came true"
        time.sleep(pause)
    return value


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def open_files(pid):
    """What each descriptor leads to. One that is closed meanwhile is left out."""
    targets = {}
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(FileNotFoundError):
            targets[link] = os.readlink(link)
    return targets


def children(pid):
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(n) for task in threads for n in proc(pid, f"task/{task}/children").split()]


def descendants(pid):
    direct = children(pid)
    return direct + [grandchild for child in direct for grandchild in descendants(child)]


def descendant_named(process, prefix):
    return eventually(
        lambda: next((p for p in descendants(process.pid) if proc(p, "comm").startswith(prefix)), 0)
    )


def is_vmm(pid):
    """QEMU, gVisor's kernel, or a container's agent. Their new children look the same at first."""

    def looks_like_one(pid):
        return proc(pid, "comm").startswith("qemu") or re.match(
            "runsc-sandbox\0|init\0$", proc(pid, "cmdline")
        )

    parent = proc(pid, "stat").rpartition(") ")[2].split()[1:2]
    return bool(looks_like_one(pid)) and not any(map(looks_like_one, parent))


def vmms_of(pid):
    return list(filter(is_vmm, descendants(pid)))


def first_vmm_of(process):
    return eventually(lambda: vmms_of(process.pid))[0]


def only_vmm_of(pid):
    """Waits until only one VMM is left, since a new server also starts one to probe its host."""
    return eventually(lambda: len(vmms := vmms_of(pid)) == 1 and vmms[0])


def is_alive(pid):
    return proc(pid, "stat").rpartition(") ")[2][:1] not in ("", "Z")


def cgroups_of(pid):
    """The folders of the cgroups that Cloche made for this process."""
    folders = set()
    for line in proc(pid, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if found := re.match(r"/(.*cloche-vm-[^/]*)", path):
            folders.add(Path("/sys/fs/cgroup", controllers, found[1]))
    return folders


def fits(used_mb, most_mb):
    """A sanitizer keeps freed memory and shadows all of it, so such a build is not held to this."""
    return IS_SANITIZED or used_mb < most_mb


def status_mb(pid, field):
    """0 if the process has gone."""
    return sum(map(int, proc(pid, "status").partition(f"{field}:")[2].split()[:1])) / 1024


def wait_with_peak_mb(process):
    """Watches the memory of the process itself, without its children, until it ends."""
    samples = []

    def has_ended():
        samples.append(status_mb(process.pid, "VmHWM"))
        return process.poll() is not None

    eventually(has_ended)
    assert max(samples) > 0 or len(samples) == 1  # On a busy host, a short one can end unseen.
    return max(samples)


def assert_refused(run, *words, status=2):
    """One line on stderr, with all of `words`."""
    lines = run.stderr.decode().splitlines()
    assert (run.returncode, run.stdout, len(lines)) == (status, b"", 1), run
    assert [word for word in words if word not in lines[0]] == [], lines[0]
