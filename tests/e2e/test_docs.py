"""The examples in the README and the manual.

A `python` block must run, and print what its `# =>` comments say. A `console` block's commands must
print the lines beneath them, where `...` stands for anything. A `toml` block must be accepted as
settings. `sh` blocks install things, which test_packaging.py covers, and `py` blocks need a model
or a cluster.

Each example in the reference is a test of its own. A guide is one test, whose examples run in order
in one folder. There, a block that follows the line "Save this as `NAME`:" becomes that file.
"""

import fnmatch
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import HANG_TIMEOUT, ROOT, eventually

UNTESTED = "images.md"  # Its `toml` is a recipe.
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
PAGES.remove(f"docs/{UNTESTED}")
GUIDES = [f"docs/guides/{page.name}" for page in sorted(ROOT.glob("docs/guides/*.md"))]
ALL_PAGES = sorted({*PAGES, *GUIDES, f"docs/{UNTESTED}", "CHANGELOG.md", "SECURITY.md"})

BLOCK = re.compile(r"(?:^Save this as `([^`]+)`:\n\n)?^```(\w*)\n(.*?)^```", re.M | re.S)


def blocks(language):
    for page in PAGES:
        text = (ROOT / page).read_text()
        for found in re.finditer(rf"^```{language}\n(.*?)^```", text, re.M | re.S):
            yield pytest.param(found[1], id=f"{page}:{text.count(chr(10), 0, found.start()) + 1}")


def assert_prints(command, expected):
    run = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=HANG_TIMEOUT,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    assert re.fullmatch(re.escape(expected).replace(r"\.\.\.", ".*"), run.stdout, re.S), run.stdout


@pytest.fixture
def place(environment, cloche, certificates):
    """What the pages take for granted: Cloche in PATH, some certificates, and a free port."""
    shutil.copytree(certificates, cloche.cwd, dirs_exist_ok=True)
    (cloche.cwd / "dev").symlink_to(ROOT / "dev")
    environment.setenv("PATH", f"{cloche.binary.parent}:{os.environ['PATH']}")
    environment.setenv("no_proxy", "*")
    environment.setenv("CLOCHE_POOL", "0")
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


@pytest.mark.parametrize("code", list(blocks("python")))
def test_python(place, code, request):
    if "https://" in code:
        code = code.replace("8092", str(request.getfixturevalue("tls_server").port))
    check_python(code)


@pytest.mark.parametrize("session", list(blocks("console")))
def test_console(place, session, cloche, environment):
    check_console(session, place, cloche, environment)


@pytest.mark.parametrize("settings", list(blocks("toml")))
def test_settings(place, cloche, environment, settings):
    check_settings(settings, cloche, environment)


@pytest.mark.parametrize("guide", GUIDES)
def test_guide(place, guide, cloche, environment):
    for file_name, language, text in BLOCK.findall((ROOT / guide).read_text()):
        if file_name:
            (cloche.cwd / file_name).write_text(text)
        elif language == "python":
            check_python(text)
        elif language == "console":
            check_console(text, place, cloche, environment)
        elif language == "toml":
            check_settings(text, cloche, environment)


def check_python(code):
    expected = "".join(f"{line}\n" for line in re.findall(r"# => (.*)", code))
    assert_prints([sys.executable, "-c", code], expected)


def check_console(session, port, cloche, environment):
    session = session.replace("~/.local/state", '"$XDG_STATE_HOME"')
    steps = re.findall(
        r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", session.replace("8092", port), re.M
    )
    if "8092" in session and "cloche serve" not in session:  # It goes on from the first example.
        environment.setenv("CLOCHE_API_KEY", "a-key-from-the-first-example")
        steps.insert(0, ("cloche serve &", ""))
    environment.setenv("CLOCHE_LISTEN", f"127.0.0.1:{port}")
    servers = []
    try:
        for command, expected in steps:
            if command.endswith("&"):
                servers.append(start_server(command, cloche.cwd / "log"))
            elif command.startswith("export "):
                name = command.split()[1].partition("=")[0]
                value = subprocess.check_output(["bash", "-c", f'{command}; printf %s "${name}"'])
                environment.setenv(name, value.decode())
            else:
                assert_prints(["bash", "-o", "pipefail", "-c", command], expected)
    finally:
        for server in servers:
            server.terminate()
            assert server.wait() == 0


def start_server(command, log):
    with log.open("w") as file:
        server = subprocess.Popen(["bash", "-c", f"exec {command[:-1]}"], stdout=file, stderr=file)
    eventually(lambda: "listening on" in log.read_text() or server.poll() is not None)
    assert server.poll() is None, log.read_text()
    return server


def check_settings(settings, cloche, environment):
    (cloche.cwd / "example.toml").write_text(settings)
    environment.setenv("CLOCHE_CONFIG", "example.toml")
    server = start_server("cloche serve --listen 127.0.0.1:0 &", cloche.cwd / "log")
    server.terminate()
    assert server.wait() == 0


def prose_of(page: Path):
    return BLOCK.sub("", page.read_text())


def anchors_in(page: Path):
    """As GitHub makes them: lower case, no punctuation, and a number after a repeated heading."""
    anchors = set()
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.M):
        anchor = base = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{base}-{repeats}"
        anchors.add(anchor)
    return anchors


def resolves(link, page: Path):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_in(target))


@pytest.mark.parametrize("page", ALL_PAGES)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(ROOT / page))
    assert [link for link in links if not resolves(link, ROOT / page)] == []


def test_every_test_that_the_security_page_cites_exists():
    """A cited name may end in `*`, and must then match at least one test."""
    sources = "\n".join(file.read_text() for file in ROOT.glob("tests/e2e/*.py"))
    defined = re.findall(r"^\s*(?:async )?def (test_\w+)", sources, re.M)
    cited = re.findall(r"`(test_[\w*]+)`", (ROOT / "docs/security.md").read_text())
    assert cited
    assert [name for name in cited if not fnmatch.filter(defined, name)] == []


def test_the_systemd_unit_is_valid(cloche):
    unit = (ROOT / "packaging/cloche.service").read_text()
    (cloche.cwd / "cloche.service").write_text(
        unit.replace("/usr/local/bin/cloche", str(cloche.binary))
    )
    if not shutil.which("systemd-analyze"):
        pytest.skip("this host has no systemd")
    command = ["systemd-analyze", "verify", "--man=no", "cloche.service"]
    run = subprocess.run(command, cwd=cloche.cwd, capture_output=True, text=True, check=False)
    assert (run.returncode, [line for line in run.stderr.splitlines() if "cloche" in line]) == (
        0,
        [],
    )
