"""Runs code on the nodes of a Ray cluster. docs/cluster.md is its manual.

ray.init()
with RayClient() as client:
    results = list(client.map(programs))
"""

try:
    from ._client import RayClient
except ModuleNotFoundError as missing:
    raise ImportError(f"{missing}; in a clone, run `pip install '.[ray]'`") from missing

__all__ = ["RayClient"]
