"""A layer of npm packages. Their install scripts, if they have any, run in a sandbox."""

import json
import os
import re
from pathlib import Path
from typing import Any

from .jail import Jail, proxy_variables
from .job import InstallError, Job

# The settings for registries and credentials. Those that change what is installed are ignored.
FOLLOWED = re.compile(
    r"(@.*:)?registry|//.*|_auth.*|(https-)?proxy|noproxy|strict-ssl|ca(\[\]|file)?|cert|key|fetch-.*"
)
NPM = ("node", "--require=/settings/registry_only.js", "/usr/share/nodejs/npm/bin/npm-cli.js")
OPTIONS = (
    *(
        "--userconfig=/settings/npmrc",
        "--cache=/work/cache",
        "--ignore-scripts",
        "--loglevel=error",
    ),
    *("--no-audit", "--no-fund", "--no-update-notifier", "--omit-lockfile-registry-resolved"),
    "--script-shell=/nonexistent",  # npm runs some scripts in spite of --ignore-scripts.
)
SCRIPTS = """
tar -xf in.tar && cd layer &&
npm_config_nodedir=$(dirname "$(dirname "$(command -v node)")") npm rebuild --foreground-scripts &&
tar -cf ../out.tar --hard-dereference node_modules
"""


def read_npm_settings() -> dict[str, str]:
    given = {
        name[11:].lower().replace("_", "-") if name[11] not in "/_" else name[11:]: value
        for name, value in os.environ.items()
        if name.lower().startswith("npm_config_") and len(name) > 11
    }
    settings: dict[str, str] = {}
    user = given.get("userconfig", "~/.npmrc")
    for name in ("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", user):
        path = Path(name).expanduser()
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
        own: dict[str, str] = {}
        for key, raw in re.findall(r"^[ \t]*([^\s;#=]+)[ \t]*=(.*)", text, re.M):
            value = re.sub(r"\$\{(\w+)\}", lambda m: os.environ.get(m[1], ""), raw.strip())
            is_more = key.endswith("[]") and key in own  # A list has a line for each item.
            own[key] = f"{own[key]}\n{key}={value}" if is_more else value
        settings |= own
    return {key: value for key, value in (settings | given).items() if FOLLOWED.fullmatch(key)}


def _configure(job: Job, jail: Jail) -> list[str]:
    """Returns the registries."""
    settings = read_npm_settings()
    authorities = settings.get("cafile", "").strip('"'), os.environ.get("NODE_EXTRA_CA_CERTS")
    if "ca" not in settings and "ca[]" not in settings:
        settings["cafile"] = jail.ca_bundle(authorities)
    for number, (key, value) in enumerate(settings.items()):
        if key.endswith((":certfile", ":keyfile")):
            settings[key] = jail.put_setting(f"{number}.pem", Path(value).read_bytes())
        elif re.search(r"_auth|_password", key) and value:
            job.secrets.append(value)
    jail.put_setting("npmrc", "".join(f"{k}={v}\n" for k, v in settings.items()).encode())
    jail.put_setting("registry_only.js", Path(__file__).with_name("registry_only.js").read_bytes())
    return sorted(f"{key}={value}" for key, value in settings.items() if key.endswith("registry"))


def _npm(jail: Jail, *arguments: str) -> None:
    run = jail.try_run(*NPM, *arguments, *OPTIONS, network=proxy_variables(), cwd="/work/layer")
    if run.returncode != 0:
        lines = [
            re.sub(r"^npm ERR! ?(404|notarget)?", "", line) for line in run.stderr.splitlines()
        ]
        cause = [
            line for line in lines if line.strip() and not re.match("code|errno|syscall", line)
        ]
        cause = [line for line in cause if "complete log" not in line and "/_logs/" not in line]
        raise InstallError(
            f"cannot install from npm: {' '.join(cause[:3])[:800].rstrip('.')}; check the names, "
            "the versions and npm's settings"
        )


def _resolve(jail: Jail, specs: list[str]) -> dict[str, Any]:
    parts = (re.fullmatch(r"(@?[^@]+)@?(.*)", spec) for spec in specs)
    wanted = {part[1]: part[2] or "*" for part in parts if part}
    jail.put("layer/package.json", json.dumps({"private": True, "dependencies": wanted}))
    _npm(jail, "install", "--package-lock-only", "--lockfile-version=3")
    lock = json.loads(jail.read("layer/package-lock.json"))
    for place, package in lock["packages"].items():
        # Without these, each package is fetched from the registry, by its name and version.
        package.pop("hasShrinkwrap", None)
        if "resolved" in package or "link" in package:
            raise InstallError(f"{place} is not in the registry; choose another package or version")
    jail.put("layer/package-lock.json", json.dumps(lock))
    return {place: package for place, package in lock["packages"].items() if place}


def make_layer(job: Job) -> None:
    jail = Jail(job)
    registries = _configure(job, jail)
    layer = jail.folder("layer")
    packages = _resolve(jail, job.subjects)
    resolution = [f"{at} {p.get('version')} {p.get('integrity')}" for at, p in packages.items()]
    if job.is_cached("\n".join(resolution + registries)):
        return

    job.report_progress(f"installing {len(packages)} npm package{'s' * (len(packages) != 1)}")
    _npm(jail, "ci")
    scripted = [
        place.rpartition("node_modules/")[2]
        for place, package in packages.items()
        if package.get("hasInstallScript") and (layer / place).exists()
    ]
    if scripted:
        purpose = f"running the install scripts of {', '.join(scripted)[:200]}"
        made = job.run_in_sandbox(SCRIPTS, jail.pack({"layer": layer}), purpose)
        layer = jail.folder("layer")
        jail.unpack(made, "layer")
    if not os.path.lexists(layer / "bin"):
        (layer / "bin").symlink_to("node_modules/.bin")
    jail.make_file_system("layer", "--all-root")
