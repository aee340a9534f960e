"""Where a server is, and how to prove who we are."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from .._errors import InvalidConfigError

File = str | os.PathLike[str]
Certificate = File | tuple[File, File]


class Connection(Protocol):
    """The methods of a socket that the blocking transport uses."""

    def send(self, data: memoryview, /) -> int: ...
    def recv(self, size: int, /) -> bytes: ...
    def setblocking(self, flag: bool, /) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key: str = field(default="", repr=False)
    socket_path: str = ""
    host: str = "localhost"
    port: int = 0
    authority: str = "localhost"
    prefix: str = ""
    tls: ssl.SSLContext | None = None
    owner: int | None = None  # The uid that a private server must have.
    dial: Callable[[bool], Connection] | None = None  # Replaces sockets. True asks for a lease.


def endpoint_for(
    url: str, api_key: str | None = None, cert: Certificate | None = None, ca: File | None = None
) -> Endpoint:
    """Arguments that are not given come from the CLOCHE_* variables."""
    url = url.strip()
    api_key = (os.environ.get("CLOCHE_API_KEY", "") if api_key is None else api_key).strip()
    if not all("!" <= character <= "~" for character in api_key):
        raise InvalidConfigError(
            "the API key cannot be sent in a header; check for stray characters"
        )
    if (cert or ca) and not url.lower().startswith("https://"):
        raise InvalidConfigError(f"cert and ca are for TLS, and the URL is {url!r}; use https://")
    if url.startswith(("unix:", "/", "./")):
        path = url.removeprefix("unix://") if "unix://" in url else url.removeprefix("unix:")
        return Endpoint(url, api_key, socket_path="\0" + path[1:] if path[:1] == "@" else path)
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        is_plain = all("!" <= c <= "~" and c not in "@?#" for c in url)
        if not (is_plain and parts.hostname and parts.scheme in ("http", "https")):
            raise ValueError(url)
        parts.hostname.encode("idna")
    except (ValueError, KeyError):
        raise InvalidConfigError(
            f"the URL is {url!r}; write it like http://127.0.0.1:8092 or unix:/path/to/socket"
        ) from None
    return Endpoint(
        url,
        api_key,
        host=parts.hostname,
        port=port,
        authority=parts.netloc,
        prefix=parts.path.rstrip("/"),
        tls=_tls_context(cert, ca) if parts.scheme == "https" else None,
    )


def _tls_context(cert: Certificate | None, ca: File | None) -> ssl.SSLContext:
    ca = ca or os.environ.get("CLOCHE_CA") or None
    key: File | None = None
    if isinstance(cert, tuple | list):
        cert, key = cert
    elif not cert:
        cert, key = os.environ.get("CLOCHE_CERT"), os.environ.get("CLOCHE_CERT_KEY") or None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    loading = ca
    try:
        if ca:
            context.load_verify_locations(ca)
        else:
            context.load_default_certs()
        if loading := cert:
            context.load_cert_chain(loading, key, password="")
    except OSError as error:
        raise InvalidConfigError(
            f"cannot use {str(loading)!r} for TLS: {error}; give a PEM file, and for a certificate "
            "its key too, with no password"
        ) from error
    return context
