"""Runs one of the toolbox's programs in a jail that has the toolbox, /work and chosen mounts."""

import os
import shutil
import subprocess
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from .job import InstallError, Job

PYTHON = ("python3", "-I", "-S")
CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


class Jail:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._root = job.work / "tools"
        self._mounts: list[str] = []
        self.work = job.work / "jail"
        self.work.mkdir()
        self.chown(self.work)
        for name in ("work", "proc", "dev", "tmp", "lent", "settings"):
            (self._root / name).mkdir()
        for name, target in (("lib", "usr/lib"), ("lib64", "usr/lib64"), ("bin", "usr/bin")):
            (self._root / name).symlink_to(target)
        for name in ("etc/resolv.conf", "etc/hosts"):
            if Path("/", name).exists():
                shutil.copyfile(Path("/", name), self._root / name)
        (self._root / "etc/nsswitch.conf").write_text("hosts: files dns\n")
        # Without this, a package's build could start Python here.
        for library in self._root.glob("usr/lib/python3.*"):
            (library / "sitecustomize.py").unlink(missing_ok=True)
            shutil.copyfile(Path(__file__).with_name("no_builds.py"), library / "sitecustomize.py")

    def chown(self, path: Path) -> None:
        if self._job.identity:
            os.lchown(path, *self._job.identity)

    def folder(self, name: str) -> Path:
        """An empty folder in /work."""
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir()
        self.chown(self.work / name)
        return self.work / name

    def put(self, name: str, text: str) -> str:
        """Writes a file in /work, and returns its path there."""
        (self.work / name).unlink(missing_ok=True)
        with (self.work / name).open("x") as file:
            file.write(text)
        self.chown(self.work / name)
        return f"/work/{name}"

    def read(self, name: str) -> str:
        """A file in /work; "" if there is none. A link cannot lead this to the host's files."""
        path = self.host_path(name)
        return path.read_text(errors="replace") if path.is_file() else ""

    def host_path(self, name: str) -> Path:
        path = (self.work / name.removeprefix("/work/")).resolve()
        if not path.is_relative_to(self.work.resolve()):
            raise InstallError(f"{name} is a link to somewhere else; do not trust that package")
        return path

    def put_setting(self, name: str, content: bytes) -> str:
        """Writes a file that no layer can include, and returns its path in the jail."""
        (self._root / "settings" / name).write_bytes(content)
        return f"/settings/{name}"

    def ca_bundle(self, authorities: Iterable[str | None]) -> str:
        """Writes a bundle of the usual authorities and these, and returns its path in the jail."""
        usual = (*CA_BUNDLES, f"{self._root}{CA_BUNDLES[0]}", os.environ.get("SSL_CERT_FILE"))
        paths = [Path(path) for path in (*authorities, self._job.extra_ca, *usual) if path]
        parts = [path.read_bytes() for path in dict.fromkeys(paths) if path.is_file()]
        return self.put_setting("authorities.pem", b"\n".join(parts))

    def mount_read_only(self, path: Path) -> str:
        """Mounts a folder of the host's in the jail, and returns its path there."""
        inside = f"/lent/{len(self._mounts)}"
        (self._root / inside[1:]).mkdir()
        self._mounts += ["--ro-bind", str(path), inside]
        return inside

    def try_run(
        self, *argv: str, network: Mapping[str, str] | None = None, cwd: str = "/work"
    ) -> subprocess.CompletedProcess[str]:
        """The program has a network only if `network` is given, which holds variables for it."""
        command = [self._job.bubblewrap, "--die-with-parent", "--new-session"]
        command += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
        command += ["--unshare-net"] if network is None else []
        command += ["--ro-bind", str(self._root), "/", "--bind", str(self.work), "/work"]
        command += [*self._mounts, "--proc", "/proc", "--dev", "/dev", "--chdir", cwd]
        command += ["--perms", "1777", "--tmpfs", "/tmp", "--perms", "1777", "--tmpfs", "/dev/shm"]
        if self._job.identity:
            uid, gid = self._job.identity
            command += ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
            command += ["--inh-caps=-all", "--bounding-set=-all", "--no-new-privs"]
        env = {"PATH": "/usr/local/bin:/usr/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
        with (self._job.work / "filter").open("rb") as system_calls:
            run = subprocess.run(
                [command[0], "--seccomp", str(system_calls.fileno()), *command[1:], *argv],
                env={**env, **(network or {})},
                pass_fds=[system_calls.fileno()],
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        if run.stderr.startswith(("bwrap: ", "setpriv: ")):
            raise InstallError(
                f"the installer's jail did not start ({run.stderr}); see `cloche doctor`"
            )
        return run

    def run(self, *argv: str) -> None:
        if (run := self.try_run(*argv)).returncode != 0:
            cause = run.stderr.strip().rpartition("\n")[2]
            raise InstallError(f"{argv[0]} failed: {cause}; check the room on the cache's disk")

    def pack(self, folders: Mapping[str, Path], suffix: str = "") -> Path:
        """An archive for a sandbox: of all files, or of those that have the suffix."""

        def select(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            return member if member.isdir() or member.name.endswith(suffix) else None

        with tarfile.open(self._job.work / "packed.tar", "w") as archive:
            for name, folder in folders.items():
                archive.add(folder, name, filter=select)
        return self._job.work / "packed.tar"

    def unpack(self, archive: Path, folder: str) -> None:
        """Extracts an archive that a sandbox has made, inside the jail."""
        archive.rename(self.work / "out.tar")
        self.run(*PYTHON, "-m", "tarfile", "--filter=data", "-e", "out.tar", folder)
        (self.work / "out.tar").unlink()

    def make_file_system(self, source: str, *options: str) -> None:
        """Writes the job's output, from a folder or an archive in /work."""
        self.run("mkfs.erofs", "--quiet", "-b4096", "-x-1", *options, "/work/made", source)
        made = self.host_path("made")
        if self._job.inventory < 0 < self._job.largest_mb < (size := made.stat().st_size // 2**20):
            raise InstallError(
                f"the packages take {size} MB, and the limit is {self._job.largest_mb} "
                "(max_layer_mb); name fewer, or raise that"
            )
        with made.open("rb") as file, open(self._job.output, "wb") as output:
            shutil.copyfileobj(file, output)


def proxy_variables() -> dict[str, str]:
    names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    return {name: value for name, value in os.environ.items() if name.lower() in names}
