"""What the clients have in common."""

import os
from typing import NoReturn

from .._errors import InvalidConfigError
from .._protocol.endpoint import Certificate, File, endpoint_for
from .._server.link import ServerLink
from .._server.private import PrivateServer


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        cert: Certificate | None = None,
        ca: File | None = None,
        pool: int | None = None,
        capacity: int | None = None,
        cache_dir: File | None = None,
        offline: bool | None = None,
        s3_bucket: str | None = None,
        s3_region: str | None = None,
        s3_prefix: str | None = None,
    ) -> None:
        """Uses the server at `url` or CLOCHE_URL, or else starts its own when it is first used.

        `api_key`, `cert` and `ca` are for a server with a URL; `cert` is one PEM file, or a pair
        of certificate and key. The rest are for a private server, and override the settings of
        the same names: `pool` is its sandboxes for each configuration, and `capacity` its CPUs.
        """
        url = str(url) if url else os.environ.get("CLOCHE_URL")
        given = {"pool": pool, "capacity": capacity, "cache_dir": cache_dir, "offline": offline}
        given |= {"s3_bucket": s3_bucket, "s3_region": s3_region, "s3_prefix": s3_prefix}
        given = {name: value for name, value in given.items() if value is not None}
        if url and given:
            raise InvalidConfigError(
                f"{', '.join(given)} can only be set for a private server, and the URL is {url!r}; "
                "set it on that server instead"
            )
        if not url and (api_key or cert or ca):
            raise InvalidConfigError("api_key, cert and ca need a server; give its URL")
        remote = endpoint_for(url, api_key, cert, ca) if url else None
        self._link = ServerLink(remote, PrivateServer(given))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled; use its map, or cloche.exec in each process")
