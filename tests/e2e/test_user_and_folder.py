"""`user` and `cwd` without root, and where root is refused."""

import pytest

import cloche as sdk
from harness import assert_refused
from service import Server


@pytest.mark.on("quick")
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_run_starts_in_its_folder(cloche, server, is_remote):
    if is_remote:
        cloche = server.reached_by(cloche)
    (cloche.cwd / "helper.py").write_text("n = 42")
    code = "import helper, os; print(helper.n, os.getcwd()); open('out', 'w').write('x')"
    more = "--upload", "helper.py", "--download", ".:back", "--user", "user"
    result = cloche.result(code, "--cwd", "/tmp/a/b", *more)
    assert result["stdout"] == "42 /tmp/a/b\n"
    assert "out" in [file["path"] for file in result["changed_files"]]
    assert (cloche.cwd / "back/out").read_text() == "x"
    assert cloche.sh("pwd; echo $0", "--cwd", "/usr") == "/usr\n/home/user/main.sh\n"


@pytest.mark.on("quick")
def test_a_sessions_cells_commands_and_files_start_in_its_folder(remote):
    with remote.session(cwd="project") as session:
        session.write_file("a.js", "module.exports = 7")
        cells = {"python": "import os; print(os.getcwd())", "shell": "pwd"}
        for language, code in cells.items():
            assert session.exec(code, language=language).stdout == "/home/user/project\n"
        assert session.exec("console.log(require('./a'))", language="js").stdout == "7\n"
        made = session.command(["touch", "b", "../c"])
        assert [file.path for file in made.changed_files] == ["/home/user/c", "b"]
        assert session.command(["pwd"], cwd="..").stdout == "/home/user\n"
        assert "start from /home/user/project." in session.describe()


@pytest.mark.on("quick")
def test_what_needs_root_is_refused_without_it(cloche, remote):
    assert_refused(cloche("run", "1", "--user", "root"), "only 'user'", "set root")
    assert_refused(cloche("run", "-q", "1", "--cwd", "/app"), "cannot enter '/app'", "set root")
    assert_refused(cloche("run", "1", "--root", "--backend", "container"), "root", "container")
    with remote.session(language="shell") as session:
        for call in (
            lambda: session.command(["id"], user="0"),
            lambda: session.read_file("/etc/shadow", user="root"),
            lambda: session.commit("mine"),
        ):
            with pytest.raises(sdk.InvalidRequestError, match="root"):
                call()


def test_an_operator_can_forbid_root_for_a_key(cloche):
    config = '[keys.student]\nsecret = "a-secret-for-a-student"\nallow_root = false'
    with Server(cloche, config=config) as server:
        request = {"code": "id -u", "language": "shell", "root": True}
        refused = server.ask("POST", "/execute", request, key="a-secret-for-a-student")
        refused.assert_refused(400, "invalid_request", "allow_root")
        assert server.ask("POST", "/execute", request).json["stdout"] == "0\n"
