"""Finds the registries in the user's pip, npm and apt settings, for `allow_registries`.

The output is JSON, which src/packages/proxy_settings.cpp reads. Its `settings` go into the
guest, and so hold no credentials.
"""

import base64
import ipaddress
import json
import netrc
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .job import InstallError, Job
from .npm import read_npm_settings
from .pip_settings import has_no_index, read_pip_settings

# In a guest, a loopback address is the guest's own.
NAME_OF_THIS_HOST = "host.cloche.internal"


@dataclass
class Folder:
    """As `Registry` in src/net/registries.h."""

    real: str = ""
    shown: str = ""
    authorization: str = ""
    credentials: list[str] = field(default_factory=list)
    account_folder: str = ""
    proxy: str = ""
    authorities: list[str] = field(default_factory=list)
    certificate: str = ""
    key: str = ""
    verifies: bool = True

    def at(self, url: str, logins: Path | None = None) -> "Folder":
        """With the login in the URL, or else that for its host in a netrc file."""
        parts = urlsplit(url)
        real = _without_login(url).rstrip("/") + "/"
        folder = replace(self, real=real, shown=_for_guest(real))
        if parts.username is not None:
            folder.log_in(unquote(parts.username), unquote(parts.password or ""))
        elif logins:
            with suppress(OSError, netrc.NetrcParseError):
                if login := netrc.netrc(logins).authenticators(parts.hostname or ""):
                    folder.log_in(login[0], login[2] or "")
        return folder

    def log_in(self, user: str, password: str) -> None:
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        self.authorization, self.credentials = f"Basic {encoded}", [encoded, password or user]


def _is_url(place: str) -> bool:
    return place.startswith(("http://", "https://"))


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _for_guest(url: str) -> str:
    parts = urlsplit(_without_login(url))
    is_loopback = parts.hostname == "localhost"
    with suppress(ValueError):
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    own_name = NAME_OF_THIS_HOST + (f":{parts.port}" if parts.port else "")
    return (parts._replace(netloc=own_name) if is_loopback else parts).geturl()


def _files(*paths: str | None) -> list[str]:
    found = (Path(path.strip('"')).expanduser() for path in paths if path)
    return [str(path.absolute()) for path in found if path.is_file()]


def _pip(defaults: dict[str, list[str]], settings: dict[str, str]) -> Iterator[Folder]:
    pip, [usual] = read_pip_settings(), defaults["pypi"]
    indexes = [pip.get("index-url", usual), *pip.get("extra-index-url", "").split()]
    indexes = [] if has_no_index(pip) else list(filter(_is_url, indexes))
    pages = list(filter(_is_url, pip.get("find-links", "").split()))
    base = Folder(
        proxy=pip.get("proxy", ""),
        authorities=_files(pip.get("cert"), os.environ.get("REQUESTS_CA_BUNDLE")),
        certificate="".join(_files(pip.get("client-cert"))),
    )
    trusted = pip.get("trusted-host", "").split()
    logins = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    # An index keeps its files beside its `simple` folder, and a page beside itself.
    folders = [re.sub(r"/\+?simple/?$", "", url) for url in indexes]
    folders += [re.sub(r"(?<!/)/[^/]*\.html?$", "", url) for url in pages]
    if usual in (url.rstrip("/") for url in indexes):
        folders += defaults["pypi-files"]
    for url in folders:
        parts = urlsplit(_without_login(url))
        verifies = parts.hostname not in trusted and parts.netloc not in trusted
        yield replace(base, verifies=verifies).at(url, logins)

    indexes, pages = list(map(_for_guest, indexes)), list(map(_for_guest, pages))
    plain = {urlsplit(url).netloc for url in indexes + pages if url.startswith("http://")}
    common: dict[str, object] = {"index-url": indexes[0]} if indexes else {"no-index": True}
    common |= {"extra-index-url": indexes[1:], "find-links": pages}
    for_pip = common | {"trusted-host": sorted(plain), "disable-pip-version-check": True}
    settings["pip.conf"] = "[global]\n" + "".join(
        f"{name} = {' '.join(value) if isinstance(value, list) else value}\n"
        for name, value in for_pip.items()
        if value
    )
    settings["uv.toml"] = "".join(
        f"{name} = {json.dumps(value)}\n" for name, value in common.items() if value
    )


def _log_in_for_npm(folder: Folder, npm: dict[str, str]) -> None:
    """npm takes the credentials whose key is the longest start of the URL."""
    place = folder.real.partition(":")[2]
    starts = {key.rpartition(":")[0] for key in npm if key.startswith("//")}
    start = max((s for s in starts if place.startswith(s.rstrip("/") + "/")), key=len, default="")
    own = {
        key.rpartition(":")[2]: value for key, value in npm.items() if key.startswith(start + ":")
    }
    if token := own.get("_authToken"):
        folder.authorization, folder.credentials = f"Bearer {token}", [token]
    elif pair := own.get("_auth"):
        folder.log_in(*base64.b64decode(pair).decode().partition(":")[::2])
    elif "username" in own:
        folder.log_in(own["username"], base64.b64decode(own.get("_password", "")).decode())
    folder.certificate = "".join(_files(own.get("certfile")))
    folder.key = "".join(_files(own.get("keyfile")))


def _npm(defaults: dict[str, list[str]], settings: dict[str, str]) -> Iterator[Folder]:
    given = {key: value.strip('"') for key, value in read_npm_settings().items()}
    npm = {"registry": defaults["npm"][0]} | given
    base = Folder(
        account_folder="-/",
        proxy=npm.get("https-proxy", npm.get("proxy", "")),
        authorities=_files(npm.get("cafile"), os.environ.get("NODE_EXTRA_CA_CERTS")),
        verifies=npm.get("strict-ssl") != "false",
    )
    settings["npmrc"] = "audit=false\nupdate-notifier=false\n"  # An audit is a POST.
    for key, url in npm.items():
        if re.fullmatch(r"(@.*:)?registry", key) and _is_url(url):
            _log_in_for_npm(folder := base.at(url), npm)
            settings["npmrc"] += f"{key}={folder.shown}\n"
            yield folder
    # A login for another folder is there because a registry keeps its files in it, as GitLab does.
    for key in npm:
        if found := re.fullmatch(r"(//.*):(_authToken|_auth|username)", key):
            _log_in_for_npm(folder := base.at(f"https:{found[1]}"), npm)
            yield folder


def _ask_apt(program: str, *arguments: str) -> list[str]:
    if not shutil.which(program):
        return []
    run = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    return list(dict.fromkeys(run.stdout.splitlines()))


def _log_in_for_apt(folder: Folder) -> None:
    """See apt_auth.conf(5). An entry without a scheme is only for HTTPS."""
    found = _ask_apt("apt-config", "shell", "F", "Dir::Etc::netrc/f", "D", "Dir::Etc::netrcparts/d")
    for place in (Path(line[2:].strip("'")) for line in found):
        for path in sorted(place.glob("*.conf")) if place.is_dir() else [place]:
            text = path.read_text() if os.access(path, os.R_OK) else ""
            entry = r"machine\s+(\S+)\s+login\s+(\S+)\s+password\s+(\S+)"
            for machine, user, password in re.findall(entry, re.sub(r"(?m)^\s*#.*", "", text)):
                start = machine if "://" in machine else f"https://{machine}"
                if folder.real.startswith(start.rstrip("/") + "/") and not folder.authorization:
                    folder.log_in(user, password)


def _apt(defaults: dict[str, list[str]]) -> Iterator[Folder]:
    """A guest keeps its own sources. Debian's are read from the host's mirror, if it has one."""

    def at(url: str) -> Folder:
        setting = f"Acquire::{urlsplit(url).scheme}::Proxy"
        proxy = "".join(_ask_apt("apt-config", "shell", "P", setting))[2:].strip("'")
        _log_in_for_apt(folder := Folder(proxy=proxy if _is_url(proxy) else "").at(url))
        return folder

    # Only a source that has been updated has a label.
    labelled = _ask_apt("apt-get", "indextargets", "--format", "$(REPO_URI) $(LABEL)")
    mirrors = {label: url for url, _, label in (line.partition(" ") for line in labelled[::-1])}
    for usual in defaults["apt"]:
        mirror = mirrors.get("Debian-Security" if "security" in usual else "Debian", "")
        yield replace(at(mirror if _is_url(mirror) else usual), shown=usual.rstrip("/") + "/")
    sources = _ask_apt("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    yield from map(at, filter(_is_url, sources))


def describe(job: Job) -> None:
    """`job.subjects` are more URLs to open."""
    defaults: dict[str, list[str]] = {}
    for kind, url in map(str.split, (job.work / "tools/registries").read_text().splitlines()):
        defaults.setdefault(kind, []).append(url)
    settings: dict[str, str] = {}
    try:
        folders = [*_pip(defaults, settings), *_npm(defaults, settings), *_apt(defaults)]
        folders += map(Folder().at, job.subjects)
    except ValueError as error:  # Its message could quote a password.
        raise InstallError(
            "a registry's URL or login cannot be read; check pip's, npm's and apt's settings"
        ) from error
    folders.sort(key=lambda folder: -len(folder.shown))
    with open(job.output, "w") as output:
        json.dump({"folders": list(map(asdict, folders)), "settings": settings}, output)
