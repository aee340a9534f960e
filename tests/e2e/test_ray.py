"""Ray looks for cloud metadata and reports its usage, so its tests run in the fake internet."""

import subprocess
import sys
import tempfile

import pytest

from harness import ROOT


@pytest.mark.on("quick")
def test_on_a_cluster(internet, environment, cloche):
    # With process ids of their own, none of Ray's daemons can outlive the tests.
    alone = "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"
    runner = sys.executable, "-m", "pytest", "--noconftest", "-x", "-v", "--durations=0"
    command = [*internet.prefix(cloche.cwd), *alone, *runner, ROOT / "tests/e2e/on_ray.py"]
    environment.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with tempfile.TemporaryDirectory() as scratch:  # Its name is short enough for Ray's sockets.
        for name in "HOME", "RAY_TMPDIR":
            environment.setenv(name, scratch)
        assert subprocess.run(command, timeout=1200, check=False).returncode == 0
