"""An aarch64 guest on an x86-64 host: `./dev test aarch64`.

The agent, the runners and QEMU's machine are the real ones. The image is not: the real recipe has
to run aarch64 programs, so this one only unpacks Debian's packages.
"""

import lzma
import os
import re
import subprocess
import time

import pytest

from harness import BUILD, ROOT, Cloche
from rig import modules_in_order
from service import Server

PACKAGES = "bash,coreutils,base-files,python3,linux-image-cloud-arm64"
MODULES = re.search(r"--show-depends -a \\\n(.*)\|", (ROOT / "images/build.sh").read_text())[1]
FURNISH_AND_PACK = """
mv tree/boot/vmlinuz-* kernel
rm -rf tree/boot tree/usr/lib/modules tree/dev/*
mkdir -p tree/{home/user,proc,sys,dev,run,tmp,var/tmp}
ln -sf bash tree/usr/bin/sh
echo user:x:1000:1000::/home/user:/bin/bash > tree/etc/passwd
mkfs.erofs --quiet --all-root root tree
(cd initramfs && find modules | cpio --quiet -o -H newc -R 0:0) > modules
touch inventory
zstd -q1 root kernel modules inventory
sha256sum *.zst > SHA256SUMS
printf 'version = 1\\narchitecture = "x86_64"\\n' > cloche-image.toml  # The host's, to be let in.
tar -cf image.tar cloche-image.toml SHA256SUMS *.zst
"""


@pytest.fixture(scope="module")
def arm(temp_root):
    work = temp_root / "aarch64"
    (work / "initramfs/modules").mkdir(parents=True)
    options = ["--quiet", "--variant=extract", "--architectures=arm64", f"--include={PACKAGES}"]
    mode = "root" if os.geteuid() == 0 else "chrootless"
    subprocess.check_call(["mmdebstrap", f"--mode={mode}", *options, "trixie", work / "tree"])
    modules = subprocess.check_output(["bash", "-c", f"echo {MODULES}"], text=True)  # For braces.
    for number, path in enumerate(modules_in_order(work / "tree", modules), 10):
        name = path.name.removesuffix(".xz")
        (work / f"initramfs/modules/{number}-{name}").write_bytes(
            lzma.decompress(path.read_bytes())
        )
    subprocess.check_call(["bash", "-ec", FURNISH_AND_PACK], cwd=work)
    cloche = Cloche(work / "cache", work, BUILD / "cloche-aarch64", env={"CLOCHE_KVM": "0"})
    run = cloche("image", "import", "image.tar", "--name", "arm")
    assert run.returncode == 0, run.stderr
    return cloche


def test_it_boots_and_its_clones_differ(arm):
    code = "import os, random, time; print(os.uname().machine, random.random(), time.time())"
    began = time.time()
    results = [arm.result(code, "--image=arm") for _ in range(3)]
    assert [result["start"] for result in results] == ["boot", "snapshot", "snapshot"]
    machines, drawn, now = zip(*(result["stdout"].split() for result in results), strict=True)
    assert (set(machines), len(set(drawn))) == ({"aarch64"}, 3)
    assert began < float(now[-1]) < time.time() + 1


def test_its_limits_hold(arm):
    result = arm.result("tail /dev/zero", "--image=arm", "--memory=64", language="shell")
    assert result["status"] == "out_of_memory"


def test_a_session_rolls_back(arm):
    with (
        Server(arm, images="arm", offline=True) as server,
        server.client() as client,
        client.session(image="arm", timeout=200) as session,
    ):
        session.exec("x = 1")
        session.checkpoint()
        session.exec("x = 2")
        session.rollback()
        assert session.exec("x").value == "1"
