"""Images that are pulled from a container registry, or committed from a session."""

import json
import os
import tempfile
from pathlib import Path

import pytest

import cloche as sdk
from container_registry import busybox_system, running_registry
from harness import assert_refused, small_disk
from service import Server

CONFIG = (
    "--user=app",
    "--workingdir=/srv/app",
    "--env=FROM_IMAGE=yes",
    "--env=PATH=/own/bin:/bin",
)
REPORT = "echo $(id -u) $(id -G) $PWD $HOME $FROM_IMAGE $(stat -c '%u:%g %a' /srv/app) $(cat /top)"
OTHER_KEY = "a-secret-for-another-key"


@pytest.fixture(scope="module")
def registry(temp_root):
    with (
        tempfile.TemporaryDirectory(dir=temp_root) as name,
        running_registry(Path(name)) as running,
    ):
        running.base, top = busybox_system(Path(name, "base")), Path(name, "top")
        top.mkdir()
        (top / "top").write_text("second")
        running.digest = running.push("small:1", [running.base, top], *CONFIG)
        running.push("foreign:1", [top], "--arch=s390x")
        yield running


@pytest.fixture
def puller(cloche, registry):
    return cloche.but(env=registry.variables)


def kept(cloche):
    listing = json.loads(cloche("image", "list", "--json").stdout)
    return [image["name"] for image in listing if "with Cloche" not in image["origin"]]


@pytest.mark.on(None, "qemu")
def test_a_pulled_image_keeps_its_owners_variables_user_and_folder(puller, registry):
    name = f"docker://{registry.address}/small:1"
    pulled = puller("image", "pull", name)
    assert (pulled.returncode, b"layer 2 of 2" in pulled.stderr) == (0, True), pulled
    with_root = puller.sh(REPORT, "--image", name, "--root", "--cold")
    assert with_root == "500 600 700 /srv/app /srv yes 500:600 1750 second\n"


def test_an_image_is_pulled_by_digest_through_a_mirror_on_first_use(puller, registry):
    name = f"docker://127.0.0.1:1/small:ignored@{registry.digest}"
    assert puller.sh("id -un; pwd", "--image", name) == "user\n/home/user\n"
    assert kept(puller) == [name]


def test_a_failed_pull_gets_one_error_and_leaves_nothing(puller, registry):
    def pull(name, cloche=puller):
        return cloche("image", "pull", "-q", f"docker://{registry.address}/{name}")

    assert_refused(pull("small:2"), "manifest unknown", "check the name and the tag")
    assert_refused(puller("image", "pull", "-q", "docker://127.0.0.1:2/a"), "network", status=125)
    assert_refused(pull("foreign:1"), "the image is for s390x")
    assert_refused(pull("../small"), "not an image's name")
    (puller.cwd / "auth.json").write_text("{}")
    nobody = puller.but(env=registry.variables | {"REGISTRY_AUTH_FILE": puller.cwd / "auth.json"})
    assert_refused(pull("small:1", nobody), "skopeo login")
    with small_disk(puller.cwd / "data", 16):
        assert_refused(pull("small:1"), "No space left", status=125)
        assert (kept(puller), list((puller.cwd / "data").rglob("tmp/*"))) == ([], [])


def test_an_image_without_bash_has_cells_commands_and_a_terminal(environment, registry):
    for variable, value in registry.variables.items():
        environment.setenv(variable, value)
    name = f"docker://{registry.address}/small:1"
    with sdk.Client(pool=0) as client, client.session(image=name, language="shell") as session:
        assert (
            session.exec('n=6; cd /tmp; cat; echo "$A"', stdin="in ", env_vars={"A": "'\n"}).stdout
            == "in '\n\n"
        )
        assert session.exec("if then").exit_code == 2
        assert session.exec("sleep 99", timeout=0.5).status == "timeout"
        assert session.exec("echo $((n * 7)) $PWD ${A-unset}").stdout == "42 /tmp unset\n"
        terminal = session.terminal()
        terminal.write("echo $PATH; exit 4\n")
        assert (terminal.wait().exit_code, ":/own/bin:" in terminal.wait().stdout) == (4, True)
        assert "does not have it" in session.exec("1", language="python").stderr


@pytest.mark.on(None, "qemu")
def test_a_commit_is_the_keys_own_and_counts_against_it(puller, registry):
    name = f"docker://{registry.address}/small:1"
    config = f'allowed_pulls = ["{registry.address}/sm*"]\nmax_image_mb = 200\n'
    config += f'[keys.other]\nsecret = "{OTHER_KEY}"\nallowed_pulls = []'
    long = "/opt/" + "é" * 90
    change = f"""rm /top; mkdir -m 700 {long}; echo kept > {long}/a; ln {long}/a /twin
        ln -s {long}/a /link; chown 4000000000:7 /twin; touch -t 200102030405 /twin; mkfifo /pipe
        touch /.wh.twin /workspace/old; sed -i /^app/d /etc/passwd"""
    check = "cat /link; stat -c '%h %u:%g %Y' /twin; ls /top /.wh*; id -un; touch /workspace/new"
    with Server(puller, config=config) as server, server.client() as client:
        options = {"root": True, "user": "0", "language": "shell", "cold": True, "timeout": 200}
        with client.session(image=name, **options) as session:
            assert session.exec(change).ok
            session.commit("mine")
            session.exec("truncate -s 150M /big")
            with pytest.raises(sdk.InvalidRequestError, match="max_image_mb"):
                session.commit("large")
        result = client.exec(check, image="mine", **options)
        assert result.stdout == "kept\n2 4000000000:7 981173100\n/.wh.twin\nroot\n"
        assert [file.path for file in result.changed_files] == ["/workspace/new"]
        with pytest.raises(sdk.InvalidRequestError, match="no user 'app'"):  # The image's default.
            client.exec("1", image="mine", **options | {"user": None})
        assert [image.name for image in client.images()] == [name, "mine"]

        with sdk.Client(server.url, api_key=OTHER_KEY) as other:
            assert other.images() == []
            [in_full] = (one for one in kept(puller) if one.startswith("mine"))
            for image, words in (
                ("mine", "no image"),
                (in_full, "no image"),
                (name, "allowed_pulls"),
            ):
                with pytest.raises(sdk.InvalidRequestError, match=words):
                    other.exec("1", image=image)
            with pytest.raises(sdk.NotFoundError):
                other.remove_image("mine")
        client.remove_image("mine")
        assert [image.name for image in client.images()] == [name]


def test_a_server_offers_a_pulled_image_under_its_whole_name(puller, registry):
    name = f"docker://{registry.address}/small:1"
    assert puller("image", "pull", "-q", name).returncode == 0
    with Server(puller, config=f'images = ["{name}"]') as server:
        assert server.run("cat /top", image=name, language="shell", cold=True)["stdout"] == "second"


def test_a_shell_commits_unless_the_disk_is_full(puller, registry):
    name = f"docker://{registry.address}/small:1"
    options = "shell", "-q", "--root", "--image", name, "--commit", "mine", "--"
    with small_disk(puller.cwd / "data", 256):
        assert puller(*options, "touch", "first").returncode == 0
        full = puller(*options, "sh", "-c", "head -c 200000000 /dev/zero | tr '\\0' x > big")
        assert_refused(full, "No space left", status=125)
        assert puller.sh("ls", "--image", "mine", "--root", "--cold") == "first\nmain.sh\n"


@pytest.mark.slow
def test_an_image_of_several_layers_and_over_2_gb(puller, registry):
    layers = [registry.base]
    for number, size_mb in enumerate((2100, 100, 100)):
        layers.append(registry.folder / f"large-{number}")
        layers[-1].mkdir()
        with (layers[-1] / f"part-{number}").open("wb") as file:
            file.write(os.urandom(2**26))
            file.seek(size_mb * 2**20)
            file.write(b"end\n")
    registry.push("large:1", layers)
    name = f"docker://{registry.address}/large:1"
    assert puller("image", "pull", name, "--name", "large").returncode == 0
    ends = puller.sh("tail -qc 4 /part-*; wc -c < /part-0", "--image", "large", "--root")
    assert ends == "end\n" * 3 + f"{2100 * 2**20 + 4}\n"


def test_the_pools_figures_do_not_name_a_keys_image(puller, registry):
    name = f"docker://{registry.address}/small:1"
    with Server(puller, allowed_pulls="*", pool=1) as server, server.client() as client:
        assert client.exec("true", image=name, language="shell").ok
        assert {pool["image"] for pool in client.status()["pools"]} == {"default", "private"}
