"""Images as files: imported from containers, exported, pulled and released."""

import gzip
import hashlib
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import Cloche, assert_refused, mounted, small_disk
from registries import tar_of

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
REPORT = r"""u='\u'; echo > ~/x
echo ${u@P} $(< /kept) $(< /twin) $FROM_IMAGE /gone* /opaque/* /opt/[cv]*/* ~"""
REPORTED = "user second second yes /gone* /opaque/new /opt/cur/own /opt/v1/keep /home/user\n"
RECORDS = {
    "var/lib/dpkg/status": "Package: bash\nStatus: install ok installed\nVersion: 1:5.2-1\n\n"
    "Package: removed\nStatus: deinstall ok config-files\nVersion: 1\n",
    "lib/apk/db/installed": "P:musl\nV:1.2.5-r0\n\n",
    "usr/lib/python3/site-packages/rich-13.0.dist-info/METADATA": "",
    "node_modules/@a/b/package.json": '{"scripts": {"version": "x"}, "version": "2.0.1"}',
}


def link(target, kind=tarfile.SYMTYPE):
    return lambda member: (setattr(member, "type", kind), setattr(member, "linkname", target))


def layers(outside):
    """This host's bash; and then changes, some of which try to leave the image."""
    bash = shutil.which("bash")
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", bash], text=True))
    base = {path[1:]: Path(path).read_bytes() for path in libraries}
    base |= {"bin/bash": Path(bash).read_bytes(), "gone": "", "opaque/old": "", "kept": "first"}
    base |= RECORDS | {"etc/passwd": "root:x:0:0::/:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh"}
    base |= {"opt/v1/keep": "", "opt/cur": link("v1")}
    top = {".wh.gone": "", "opaque/.wh..wh..opq": "", "opaque/new": "", "kept": "second"}
    top |= {"opt/cur": link("", tarfile.DIRTYPE), "opt/cur/.wh..wh..opq": "", "opt/cur/own": ""}
    top |= {"twin": link("kept", tarfile.LNKTYPE), "way": link(str(outside)), "way/escaped": ""}
    return tar_of(base, "w"), tar_of(top | {f"../../../..{outside}/escaped": ""}, "w")


def config(architecture=ARCHITECTURE):
    return json.dumps({"architecture": architecture, "config": {"Env": ["FROM_IMAGE=yes"]}})


def docker_archive(outside, **options):
    manifest = [{"Config": "config.json", "Layers": ["a/layer.tar", "b/layer.tar"]}]
    files = {"manifest.json": json.dumps(manifest), "config.json": config(**options)}
    return tar_of(files | dict(zip(manifest[0]["Layers"], layers(outside), strict=True)), "w")


def oci_archive(outside):
    files = {}

    def blob(content):
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        return {"digest": f"sha256:{digest}"}

    parts = [blob(gzip.compress(layer, 1)) for layer in layers(outside)]
    manifest = json.dumps({"config": blob(config().encode()), "layers": parts})
    files["index.json"] = json.dumps({"manifests": [blob(manifest.encode())]})
    return tar_of(files, "w")


def names(cloche):
    listing = json.loads(cloche("image", "list", "--json").stdout)
    return [image["name"] for image in listing if image["built"]]


def packages_of(cloche, name):
    listing = json.loads(cloche("image", "list", "--json").stdout)
    [found] = [image["packages"] for image in listing if image["name"] == name]
    return found and [" ".join(package.values()) for package in found]


@pytest.mark.on("qemu")
def test_the_bill_of_materials_agrees_with_the_guest(cloche):
    ask = "dpkg-query -W -f 'deb ${Package} ${Version}\\n'; uv --version; uname -r"
    *debs, uv, kernel = cloche.sh(ask).splitlines()
    listed = packages_of(cloche, "default")
    assert {line for line in listed if line.startswith("deb ")} == set(debs)
    assert f"pypi uv {uv.split()[1]}" in listed
    assert any(line.startswith(f"kernel linux-image-{kernel} ") for line in listed)
    assert packages_of(cloche, "shell") is None


def report(cloche, name):
    return cloche.sh(REPORT, "--image", name, "--cold")


def test_an_imported_container_can_be_exported_and_pulled(internet, networked):
    (networked.cwd / "my box.tar").write_bytes(docker_archive(networked.cwd))
    assert_refused(networked("image", "import", "my box.tar"), "--name")
    assert networked("image", "import", "my box.tar", "--name", "box").returncode == 0
    assert not (networked.cwd / "escaped").exists()
    published = internet.site / "copy.tar"
    checksum = networked("image", "export", "box", published).stdout.split()[0].decode()
    assert checksum == hashlib.sha256(published.read_bytes()).hexdigest()

    # It needs no default image, and outlives the cache.
    other = networked.but(
        cache=networked.cwd / "empty", env={"XDG_DATA_HOME": networked.cwd / "new"}
    )
    pull = "image", "pull", "-q", "http://allowed.test/to/http/allowed.test/copy.tar", "--sha256"
    assert_refused(other(*pull, "0" * 64), "is damaged", checksum, status=125)
    assert names(other) == []
    assert other(*pull, checksum).returncode == 0
    shutil.rmtree(other.cache)
    assert report(other, "copy") == REPORTED
    *own, kernel = packages_of(other, "copy")
    assert own == ["apk musl 1.2.5-r0", "deb bash 1:5.2-1", "npm @a/b 2.0.1", "pypi rich 13.0"]
    assert kernel in packages_of(networked, "default")
    assert other("image", "remove", "copy").returncode == 0
    assert_refused(other("run", "1", "--image", "copy"), "no image named 'copy'")

    damaged = bytearray(published.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    published.write_bytes(damaged)
    assert_refused(other("image", "import", "-q", published), "is damaged", status=125)


@pytest.mark.on("quick")
def test_a_kept_image_keeps_a_name_that_a_shipped_recipe_has_taken_since(cloche):
    def folder_for(name):
        return hashlib.sha256(name.encode()).hexdigest()[:32]

    (cloche.cwd / "box.tar").write_bytes(docker_archive(cloche.cwd))
    assert cloche("image", "import", "-q", "box.tar").returncode == 0
    [kept] = (cloche.cwd / "data").rglob(folder_for("box"))
    kept.rename(kept.with_name(folder_for("bun")))  # An import refuses that name.
    assert report(cloche.but(env={"CLOCHE_OFFLINE": "true"}), "bun") == REPORTED


def test_an_imported_image_outlasts_a_power_cut(cloche):
    (cloche.cwd / "box.tar").write_bytes(docker_archive(cloche.cwd))
    with small_disk(data := cloche.cwd / "data", 256) as disk:
        assert cloche("image", "import", "-q", "box.tar").returncode == 0
        # The copy has what the disk was given, and nothing that was still in memory.
        subprocess.check_call(["cp", "--sparse=always", disk, cloche.cwd / "after"])
    with mounted(cloche.cwd / "after", data):
        assert names(cloche) == ["default", "box"]
        assert report(cloche, "box") == REPORTED


def test_an_ordinary_user_imports_an_oci_archive(ordinary):
    (ordinary.cwd / "box.tar").write_bytes(oci_archive(ordinary.cwd))
    assert ordinary("image", "import", "-q", "box.tar").stderr == b""
    assert report(ordinary, "box") == REPORTED
    assert (names(ordinary), ordinary.leftovers()) == (["default", "box"], [])

    [manifest] = (ordinary.cwd / "data").rglob("manifest")
    manifest.write_bytes(b"")
    assert b"damaged, and its name is lost" in ordinary("image", "list").stdout
    assert_refused(ordinary("run", "1", "--image", "box"), "'box' is damaged")
    assert ordinary("image", "remove", "box").returncode == 0
    assert names(ordinary) == ["default"]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda at: b"not an archive", ["not a whole image", "docker save"]),
        (lambda at: docker_archive(at)[:-200_000], ["not a whole image"]),
        (lambda at: docker_archive(at, architecture="s390x"), ["s390x", ARCHITECTURE]),
        (lambda at: oci_archive(at).replace(b"FROM_IMAGE", b"FROM_OTHER"), ["is damaged"]),
    ],
)
def test_a_bad_archive(cloche, make, words):
    (cloche.cwd / "box.tar").write_bytes(make(cloche.cwd))
    assert_refused(cloche("image", "import", "-q", "box.tar"), *words)
    assert "box" not in names(cloche)


def test_a_release_is_downloaded_instead_of_built(internet, cloche):
    listed = cloche("image", "export", "default", internet.site / "release", "--assets").stdout
    checksum = listed.split()[0].decode()
    newcomer = internet.host(Cloche(cloche.cwd / "empty", cloche.cwd), CURL_CA_BUNDLE=internet.ca)

    def using(url, **more):
        return newcomer.but(env={"CLOCHE_ASSET_URL": url, **more})

    plain = "http://allowed.test/release"
    assert_refused(using(plain)("run", "-q", "1"), "https://", "asset_sha256")
    wrong = using(plain, CLOCHE_ASSET_SHA256="0" * 64)
    assert_refused(wrong("run", "-q", "1"), "is damaged", checksum, status=125)
    secure = using("https://allowed.test/release")
    other = {"amd64": "aarch64", "arm64": "x86_64"}[ARCHITECTURE]
    assert_refused(secure("prefetch", "-q", "--arch", other), f"cloche-{other}-SHA", status=125)
    assert secure.but(backend="qemu").out("print(1)", "--cold") == "1\n"
    shutil.rmtree(internet.site / "release")
