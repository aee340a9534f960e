"""The backends that are not VMs, beside the bare tools that they stand in for."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import cloche
from contenders import Contender, in_cloche


@contextmanager
def not_vms() -> Iterator[tuple[dict[str, Contender], list[cloche.Client]]]:
    """Each of them that this host has, with a pool and without; and the clients that have one."""
    contenders, pooled = {}, []
    with ExitStack() as stack:
        for backend in "gvisor", "container":
            try:
                with mock.patch.dict(os.environ, CLOCHE_BACKEND=backend):
                    plain, ready = (stack.enter_context(cloche.Client(pool=n)) for n in (0, 2))
                    plain.wait_ready()
                    ready.wait_ready()
            except (cloche.MissingDependencyError, cloche.IsolationUnavailableError) as error:
                print(f"leaving {backend} out: {error}")
                continue
            contenders[backend] = in_cloche(plain)
            contenders[f"{backend} pool"] = in_cloche(ready, "pool")
            pooled.append(ready)
        yield contenders, pooled
