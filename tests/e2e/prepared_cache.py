"""The snapshots and the unpacked image that the tests start with, kept from one run to the next."""

import fcntl
import shutil
import time
from contextlib import contextmanager

from deployments import missing_layers
from harness import Cloche, link_tree, share_image, usual_cache


def prefetch(cloche, *args):
    assert cloche.start("prefetch", *args, stderr=None).wait() == 0


@contextmanager
def kept_cache(cwd):
    """Yields a cache with what this build's tests use and no more, and keeps it locked."""
    kept = Cloche(usual_cache().with_name(f"{usual_cache().name}-tests"), cwd)
    kept.cache.mkdir(parents=True, exist_ok=True)
    with (kept.cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        began = time.time() - 1
        usual = Cloche(usual_cache(), cwd)  # So that the image is built only once.
        prefetch(usual, "-l", "shell")
        share_image(usual, kept.cache)
        for backend in None, "qemu":
            prefetch(kept.but(backend=backend))
        for size in ("-m", "600"), ("--cpus", "2"):  # Each takes an emulated boot.
            prefetch(kept.but(backend="qemu"), "-l", "python", *size)
        if "cgroup" not in missing_layers(kept):
            prefetch(kept.but(backend="container"), "-l", "shell")
        for entry in kept.cache.glob("v1/[ist]*/*"):
            if entry.stat().st_mtime < began:  # That is the time of its last use.
                shutil.rmtree(entry)
        yield kept


def link_entries(source, target):
    """Tests may add to their cache and remove from it, but must change none of its files."""
    for kind in "image", "snapshot", "facts":
        link_tree(source.cache / "v1" / kind, target.cache / "v1" / kind)
    target("cache", "list")  # This creates the cache's other folders.
    for tree in source.cache.glob("v1/tree/*"):
        (target.cache / "v1/tree" / tree.name).symlink_to(tree.resolve())
