"""A layer of Python packages, chosen for the image's Python and installed by uv."""

import email
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .jail import PYTHON, Jail
from .job import InstallError, Job
from .pip_settings import variables_for_uv

MOUNT_POINT = "/opt/packages/pypi"
GUEST = Path(__file__).with_name("guest")
OWN_PYTHON = "{}.{}".format(*sys.version_info)
OTHER_PYTHONS = [f"3.{minor}" for minor in range(8, sys.version_info.minor + 3)]
MOST_BUILDS = 30
# Each site folder has a link to this file. It puts the layer between the home and the image.
PATH_FILE = (
    f"import site, sys; layer = '{MOUNT_POINT}/site-packages'; layer in sys.path or ("
    "sys.path.insert(min(sys.path.index(p) for p in site.getsitepackages() if p in sys.path), "
    "layer), site.addsitedir(layer))\n"
)


def name_in(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


class ResolveAgainError(Exception):
    """A version that was chosen has turned out not to fit, and will not be chosen again."""


@dataclass(frozen=True)
class Target:
    python: str
    platform: str
    installed: dict[str, str]

    @classmethod
    def described_by(cls, probe: str) -> "Target":
        found = re.match(r"(3\.\d\d?)\n(?:glibc 2\.(\d\d?)|other)\n", probe)
        if not found:
            raise InstallError(
                "this image has no Python 3, so no PyPI package fits; choose another"
            )
        platform = "unknown-linux-musl"
        if found[2]:  # uv knows only some of the manylinux tags.
            known = [minor for minor in (17, 28, *range(31, 41)) if minor <= int(found[2])]
            platform = f"manylinux_2_{max(known, default=17)}"
        pairs = re.findall(r"^(\w[\w.]*)-(\d+(?:\.\d+)*(?:\.post\d+)?)(?:-py|\.[de])", probe, re.M)
        installed = {name_in(name): version for name, version in reversed(pairs)}
        return cls(found[1], f"{os.uname().machine}-{platform}", installed)


class Installer:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.jail = Jail(job)
        self.target = Target.described_by(job.probe)
        self.variables = variables_for_uv(self.jail)
        self._wheels_only: dict[str, str] = {}  # Each with the error for when it has no wheel.
        self._built: list[str] = []
        self.jail.folder("built")

    def check_pins(self, requirements: list[str]) -> None:
        """Checks pins first, so that an error names the requested package and not a dependency."""
        for requirement in requirements:
            if pinned := re.fullmatch(r"[^=;]*==\s*([\w.!+]+)", requirement):
                name, version = name_in(requirement), pinned[1]
                if not self._has_wheel(f"{name}=={version}", self.target.python):
                    self._require_wheels(name, version)

    def resolve(self, requirements: list[str], preferred: dict[str, str]) -> dict[str, str]:
        def prepare() -> list[str]:
            # uv keeps to the versions in its output file, where it can.
            chosen = self.jail.put("chosen.txt", _pins(preferred))
            wanted = self.jail.put("wanted.txt", "\n".join(requirements))
            return ["compile", "--no-header", "--no-annotate", "--output-file", chosen, wanted]

        while True:
            with suppress(ResolveAgainError):
                self._run_with_builds(prepare)
                break
        return dict(re.findall(r"^([\w.-]+)==(\S+)", self.jail.read("chosen.txt"), re.M))

    def install(self, versions: dict[str, str], folder: str) -> None:
        def prepare() -> list[str]:
            self.jail.folder(folder)
            pins = self.jail.put("pins.txt", _pins(versions))
            return ["install", "--no-deps", "--link-mode=copy", "--target", folder, "-r", pins]

        self._run_with_builds(prepare)

    def _uv(self, *arguments: str, python: str = "") -> subprocess.CompletedProcess[str]:
        return self.jail.try_run(
            *("uv", "pip", *arguments, "--quiet", "--no-config", "--no-build-isolation"),
            *("--cache-dir=/work/cache", "--python=/usr/bin/python3", "--no-python-downloads"),
            f"--python-version={python or self.target.python}",
            f"--python-platform={self.target.platform}",
            network={**self.variables, "UV_NO_WRAP": "1"},
        )

    def _run_with_builds(self, prepare: Callable[[], list[str]]) -> None:
        """uv stops at each package that has to be built, and goes on once there is a wheel."""
        while True:
            self.jail.put("unbuilt", "")
            run = self._uv(*prepare(), *(f"--only-binary={name}" for name in self._wheels_only))
            if source := self._undo_direct_builds() or self.jail.read("unbuilt").partition("\n")[0]:
                self._get_wheel(source)
                continue
            if run.returncode == 0:
                return
            if lacking := re.search(r"Wheels are required for `(.*?)`", run.stderr):
                raise InstallError(self._wheels_only.get(lacking[1], run.stderr))
            if "not found in the package registry" in run.stderr:
                # Only with this strategy does uv report an index that refused its credentials.
                again = self._uv(*prepare(), "--index-strategy=first-index").stderr
                found = re.search(r"hint: (.*\b40[13]\b.*)", again)
                run.stderr = found[1] if found else run.stderr
            raise InstallError(
                f"cannot install from PyPI: {_cause_in(run.stderr)}; check the names, the versions "
                "and pip's settings"
            )

    def _undo_direct_builds(self) -> str:
        """Discards a wheel that uv built with its own backend, and returns the path of its source.

        That backend needs no Python, so no_builds.py cannot stop it, and the package could have any
        file of the jail's put in its wheel, the credentials included.
        """
        for sources in self.jail.work.glob("cache/sdists-*"):
            for folder, folders, files in os.walk(sources):
                if "src" not in folders:
                    continue
                folders.remove("src")
                made = [
                    *files,
                    *(name for one in folders for name in os.listdir(f"{folder}/{one}")),
                ]
                if any(name.endswith(".whl") for name in made):
                    source = f"source-{len(self._built)}"
                    Path(folder, "src").rename(self.jail.host_path(source))
                    shutil.rmtree(sources)
                    return source
        return ""

    def _get_wheel(self, source: str) -> None:
        facts = email.message_from_string(self.jail.read(f"{source}/PKG-INFO"))
        name, version = name_in(facts.get("Name", "")), facts.get("Version", "").strip()
        pin = f"{name}=={version}"
        if not re.fullmatch(r"\w[\w-]*==\w[\w.!+-]*", pin) or pin in self._built:
            raise InstallError(f"the source of {pin[:100]!r} gives no wheel; pin another version")
        if len(self._built) == MOST_BUILDS:
            raise InstallError(f"over {MOST_BUILDS} packages need a build; put them in a recipe")
        self._built.append(pin)
        if self._require_wheels(name, version):
            raise ResolveAgainError
        self._build(f"{name} {version}", source)

    def _require_wheels(self, name: str, version: str) -> bool:
        """Forbids a slow and fragile build of a package that has wheels for other Pythons."""
        pythons = [one for one in OTHER_PYTHONS if self._has_wheel(f"{name}=={version}", one)]
        if pythons:
            image = " (--image python3.11)" if "3.11" in pythons else ""
            self._wheels_only[name] = (
                f"{name} {version} has no wheel for this image's Python {self.target.python}, only "
                f"for {', '.join(pythons)}; drop the pin, choose another version, or use an image "
                f"with such a Python{image}"
            )
        return bool(pythons)

    def _has_wheel(self, pin: str, python: str) -> bool:
        ask = "compile", "--no-deps", "--only-binary=:all:", self.jail.put("one.txt", pin)
        return self._uv(*ask, python=python).returncode == 0

    def _install_build_tools(self, needs: list[str], folder: str) -> None:
        """If a tool's version turns out not to fit, this resolves again, and the build goes on."""
        while True:
            with suppress(ResolveAgainError):
                return self.install(self.resolve(needs, {}), folder)

    def _build(self, label: str, source: str) -> None:
        try:
            system = tomllib.loads(self.jail.read(f"{source}/pyproject.toml")).get(
                "build-system", {}
            )
        except tomllib.TOMLDecodeError as error:
            raise InstallError(
                f"{label} has a broken pyproject.toml; pin another version"
            ) from error
        needs = system.get("requires", ["setuptools"])
        tools = f"tools-{len(self._built)}"
        for flag in ("", "--again"):  # The first may only find out what else the build needs.
            script = f"tar -xf in.tar && python3 build_wheel.py {flag} && tar -cf out.tar -C out ."
            if not all(re.fullmatch(r"\w[^@/\\#$\n\r]*", str(n)) and " -" not in n for n in needs):
                raise InstallError(f"building {label} needs more than the registry; pin another")
            self._install_build_tools(needs, tools)
            self.compile(tools, "/home/user/tools", in_vm=False)
            self.jail.put("system.json", json.dumps(system, default=str))
            given = {"source": self.jail.host_path(source), "tools": self.jail.host_path(tools)}
            given |= {"system.json": self.jail.host_path("system.json")}
            given |= {"build_wheel.py": GUEST / "build_wheel.py"}
            made = self.job.run_in_sandbox(script, self.jail.pack(given), f"building {label}")
            shutil.rmtree(self.jail.host_path(tools))
            self.jail.folder("out")
            self.jail.unpack(made, "out")
            if wheels := list(self.jail.host_path("out").glob("*.whl")):
                if name_in(wheels[0].name.partition("-")[0]) != label.split()[0]:
                    break  # It must not stand in for another package.
                wheels[0].rename(self.jail.host_path("built") / wheels[0].name)
                return
            needs = [*needs, *self.jail.read("out/needs").splitlines()]
        raise InstallError(f"building {label} gave no wheel; pin another version")

    def compile(self, folder: str, place: str, *, in_vm: bool) -> None:
        """The layer is read-only, so what is not compiled now is compiled at every import."""
        options = ["-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash", "-p", place]
        if self.target.python == OWN_PYTHON:
            self.jail.try_run(*PYTHON, *options, "-j0", "-s", folder, folder)
        elif in_vm:
            script = (
                f"tar -xf in.tar; python3 {' '.join(options)} -x /tests/ -s code code; cd code;"
                "find . -name '*.pyc' | tar -cf ../out.tar -T -"
            )
            given = self.jail.pack({"code": self.jail.host_path(folder)}, ".py")
            purpose = f"compiling for Python {self.target.python}"
            self.jail.unpack(self.job.run_in_sandbox(script, given, purpose), folder)


def _cause_in(stderr: str) -> str:
    """As one line, and without the hints, which are about uv's own options."""
    text = re.sub(r"^\s*(error|cause|Caused by): ", "", stderr.partition("\nhint")[0], flags=re.M)
    return re.sub(r"\.\s*\n", ". ", text.strip()).replace("\n", ": ").rstrip(".")[:800]


def _pins(versions: dict[str, str]) -> str:
    return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))


def _make_portable(script: Path) -> None:
    """uv names the jail's Python, and the image may keep its own elsewhere."""
    if not script.is_symlink() and script.is_file():
        first, end, rest = script.read_bytes().partition(b"\n")
        if first == b"#!/usr/bin/python3":
            script.write_bytes(b"#!/usr/bin/env python3" + end + rest)


def _avoid_avx2_builds(versions: dict[str, str]) -> None:
    """Polars crashes on such a CPU, and publishes another build of each version for it."""
    if "polars-runtime-32" in versions:
        versions["polars-runtime-compat"] = versions.pop("polars-runtime-32")
    elif "polars" in versions:
        versions["polars-lts-cpu"] = versions.pop("polars")


def _install_packages(installer: Installer) -> bool:
    """False if the engine already has this layer."""
    job = installer.job
    # As with `pip install --upgrade`: a dependency that the image satisfies stays the image's.
    named = set(map(name_in, job.subjects))
    kept = {name: at for name, at in installer.target.installed.items() if name not in named}
    indexes = [installer.variables.get(name, "") for name in ("UV_INDEX_URL", "UV_EXTRA_INDEX_URL")]
    while True:
        versions = installer.resolve(job.subjects, kept)
        versions = {name: at for name, at in versions.items() if kept.get(name) != at}
        if job.lacks_avx2:
            _avoid_avx2_builds(versions)
        if job.is_cached(_pins(versions) + " ".join(indexes)):
            return False
        job.report_progress(f"installing {', '.join(_pins(versions).split()) or 'nothing'}")
        installer.jail.folder("layer")
        with suppress(ResolveAgainError):
            installer.install(versions, "layer/site-packages")
            return True


def make_layer(job: Job) -> None:
    installer = Installer(job)
    installer.check_pins(job.subjects)
    if not _install_packages(installer):
        return
    jail, layer = installer.jail, installer.jail.host_path("layer")
    for script in jail.host_path("layer/site-packages/bin").glob("*"):
        _make_portable(script)
    installer.compile("layer", MOUNT_POINT, in_vm=True)
    if os.path.lexists(layer / "bin"):
        raise InstallError("a package has tampered with its layer; do not trust it")
    (layer / "bin").symlink_to("site-packages/bin")
    jail.put("layer/packages.pth", PATH_FILE)
    jail.make_file_system("layer", "--all-root")
