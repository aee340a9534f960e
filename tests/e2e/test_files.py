"""--upload and --download."""

import hashlib
import os

import pytest

from harness import assert_refused, fits, wait_with_peak_mb


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_a_round_trip_keeps_names_modes_and_content(cloche):
    name = "new dir/売上 #1 é.csv"
    (cloche.cwd / "new dir").mkdir()
    (cloche.cwd / name).write_text("a\n")
    (cloche.cwd / "new dir/tool").write_text("#!/bin/sh\necho b")
    (cloche.cwd / "new dir/tool").chmod(0o755)
    code = '"new dir/tool" >> "$1"; stat -c %U "$1"'
    result = cloche.result(
        code, "--upload", "new dir", "--download", "new dir:out", "--", name, language="shell"
    )
    assert result["stdout"] == "user\n"
    assert result["changed_files"] == [{"path": name, "size": 4}]
    assert (cloche.cwd / "out/売上 #1 é.csv").read_text() == "a\nb\n"
    assert os.access(cloche.cwd / "out/tool", os.X_OK)


@pytest.mark.parametrize(
    ("upload", "expected"),
    [
        ("d/f", "f"),
        ("d/f:x/y", "x/y"),
        ("d/f:x/", "x/f"),
        ("d/f:/tmp", "/tmp/f"),
        ("d/f:~/g", "g"),
        ("d/", "d/f"),
        ("d:e", "e/f"),
        ("d:.", "f"),
        (".", "d/f"),
    ],
)
def test_where_uploads_land(cloche, upload, expected):
    (cloche.cwd / "d").mkdir()
    (cloche.cwd / "d/f").write_text("here")
    assert cloche.sh(f"cat {expected}", "--upload", upload) == "here"


@pytest.mark.parametrize(
    ("download", "expected"),
    [
        ("d/a.txt", ["a.txt"]),
        ("d/a.txt:x/b", ["x/b"]),
        ("d/a.txt:x/", ["x/a.txt"]),
        ("d", ["d/a.txt", "d/e/b.txt", "d/e/c.bin"]),
        ("d/e/.:x", ["x/b.txt", "x/c.bin"]),
        ("d/*.txt:x", ["x/a.txt"]),
        ("**/*.txt", ["d/a.txt", "d/e/b.txt"]),
        ("/tmp/t", ["t"]),
    ],
)
def test_where_downloads_land(cloche, download, expected):
    cloche.sh("mkdir -p d/e; touch d/a.txt d/e/b.txt d/e/c.bin /tmp/t", "--download", download)
    assert tree(cloche.cwd) == expected


def test_each_source_gets_its_own_download_folder(cloche):
    cloche("run", "-l", "sh", "echo 1 >f", "echo 2 >f", "--download", "f:out")
    assert [(cloche.cwd / f"out/{n}/f").read_text() for n in "12"] == ["1\n", "2\n"]


def test_files_come_back_after_a_timeout(cloche):
    run = cloche("run", "-l", "sh", "-t", "3", "echo partial >f; sleep 600", "--download", "f")
    assert (run.returncode, (cloche.cwd / "f").read_text()) == (124, "partial\n")


@pytest.mark.parametrize(
    ("code", "warning"),
    [
        ("true", "nothing to download matches 'd'"),
        ("mkdir d; ln -s /etc/passwd d/link; mkfifo d/pipe", "'d/link' is a symbolic link"),
        ("truncate -s 100G d", "more than disk_mb"),
        ("echo x > d; chmod 0 d", "Permission denied"),
    ],
)
def test_what_cannot_be_downloaded_is_said_even_when_quiet(cloche, code, warning):
    run = cloche("run", "-q", "-l", "sh", "-c", code, "--download", "d")
    assert_refused(run, warning, status=0)
    assert tree(cloche.cwd) == []


def test_an_uploaded_link_does_not_bring_its_target(cloche):
    (cloche.cwd / "d").mkdir()
    (cloche.cwd / "secret").write_text("x")
    (cloche.cwd / "d/link").symlink_to("../secret")
    assert cloche.sh("readlink d/link; test ! -e d/link", "--upload", "d") == "../secret\n"


@pytest.mark.parametrize(
    ("language", "name", "content", "code"),
    [
        ("python", "main.py", "WORD = 'mine'", "import main; print(main.WORD)"),
        ("python", "random.py", "WORD = 'mine'", "import random; print(random.WORD)"),
        ("javascript", "package.json", '{"type": "module"}', "console.log(this ?? 'mine')"),
        (
            "typescript",
            "main.js",
            "exports.word = 'mine'",
            "console.log(require('./main.js').word)",
        ),
        ("shell", "main.sh", "echo mine", ". ./main.sh"),
    ],
)
def test_uploads_that_change_how_code_starts(cloche, language, name, content, code):
    (cloche.cwd / name).write_text(content)
    assert cloche.out(code, "--upload", name, language=language) == "mine\n"


def test_large_files_travel_in_flat_memory(cloche):
    data = os.urandom(1 << 20) * 100
    (cloche.cwd / "big").write_bytes(data)
    process = cloche.start("run", "-l", "sh", "true", "--upload", "big", "--download", "big:back")
    assert fits(wait_with_peak_mb(process), 48)
    back = (cloche.cwd / "back").read_bytes()
    assert hashlib.sha256(back).digest() == hashlib.sha256(data).digest()


def test_uploads_are_bounded_by_the_disk(cloche):
    (cloche.cwd / "big").write_bytes(bytes(3 << 20))
    assert_refused(cloche("run", "print(1)", "--upload", "big", "--disk", "2"), "'big'", "disk_mb")


@pytest.mark.parametrize("download", ["*.sh", "."])
def test_the_code_itself_replaces_no_local_file(cloche, download):
    (cloche.cwd / "main.sh").write_text("mine")
    cloche.sh("touch other.sh", "--download", download)
    assert (cloche.cwd / "main.sh").read_text() == "mine"
    assert (cloche.cwd / "other.sh").exists()


def test_an_unreadable_file_costs_no_other(cloche):
    code = "mkdir -p d/shut; touch a d/b d/c; chmod 0 d/b d/shut"
    result = cloche.result(code, "--download", "a", "--download", "d", language="shell")
    assert tree(cloche.cwd) == ["a", "d/c"]
    assert "incomplete" in result["warnings"][0]
