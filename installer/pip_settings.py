"""The user's pip settings, translated into variables for uv in the jail."""

import configparser
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .jail import Jail, proxy_variables
from .job import InstallError


def _files() -> list[Path]:
    """In pip's order, the weakest first."""
    env = os.environ
    if (chosen := env.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return []
    home = Path(env.get("HOME", "/nonexistent"))
    folders = [Path(shared, "pip") for shared in env.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    folders.append(Path("/etc"))
    if not Path(chosen).is_file():
        folders += [home / ".pip", Path(env.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    folders += [Path(env["VIRTUAL_ENV"])] if "VIRTUAL_ENV" in env else []
    return [*(folder / "pip.conf" for folder in folders), Path(chosen)]


def read_pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        # Its message would quote a line, which may hold a password.
        raise InstallError("pip's settings cannot be read; see `pip config debug`") from error
    pairs = [
        pair for part in ("global", "install") if part in parser for pair in parser.items(part)
    ]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-").lstrip("-"): value for name, value in pairs if value}


def has_no_index(pip: dict[str, str]) -> bool:
    return pip.get("no-index", "no").lower() in ("1", "true", "yes", "on")


def _url_in_jail(jail: Jail, place: str) -> str:
    """`place` is a URL or a folder of the host's. A missing folder is ignored, as by pip."""
    if place.startswith(("http://", "https://")):
        return place
    path = Path(unquote(urlsplit(place).path) if place.startswith("file:") else place).expanduser()
    return f"file://{jail.mount_read_only(path.absolute())}" if path.is_dir() else ""


def variables_for_uv(jail: Jail) -> dict[str, str]:
    pip, env = read_pip_settings(), os.environ

    def places(name: str) -> list[str]:
        return [
            found for place in pip.get(name, "").split() if (found := _url_in_jail(jail, place))
        ]

    def copy(name: str, path: str) -> str:
        source = Path(path).expanduser()
        return jail.put_setting(name, source.read_bytes()) if source.is_file() else ""

    indexes = places("index-url")
    if has_no_index(pip):
        indexes, pip["extra-index-url"] = ["file:///lent"], ""
    elif "index-url" in pip and not indexes:
        raise InstallError("pip's index-url is neither a URL nor a folder; see `pip config list`")
    variables = {
        "UV_INDEX_URL": " ".join(indexes),
        "UV_EXTRA_INDEX_URL": " ".join(places("extra-index-url")),
        "UV_FIND_LINKS": ",".join([*places("find-links"), "/work/built"]),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # As pip chooses among several indexes.
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "UV_HTTP_TIMEOUT": pip.get("timeout", pip.get("default-timeout", "")).partition(".")[0],
        "SSL_CERT_FILE": jail.ca_bundle([pip.get("cert"), env.get("REQUESTS_CA_BUNDLE")]),
        "SSL_CLIENT_CERT": copy("client.pem", pip.get("client-cert", "")),
        "NETRC": copy("netrc", env.get("NETRC", "~/.netrc")),
    }
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), pip.get("proxy", ""))
    variables |= proxies if "proxy" in pip else proxy_variables()
    return {name: value for name, value in variables.items() if value}
