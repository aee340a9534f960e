"""E2B's own Python and JavaScript SDKs, in a network namespace with no route out.

They are in one file because the Python SDK's threads stay in the first namespace that they see.
"""

import io
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import e2b
import pytest
from e2b import Template
from e2b_code_interpreter import Sandbox

from harness import HANG_TIMEOUT, ROOT, eventually
from registries import Registries
from service import KEY, Server, curl, finish

OTHER_KEY = "the-secret-of-another"
CONFIG = f'[keys.other]\nsecret = "{OTHER_KEY}"\ne2b_internet = true\nallow_ports = false'
SERVE = "python3 -m http.server 8000"


@pytest.fixture(scope="module", autouse=True)
def isolated(internet):
    (internet.site / "page").write_text("a page")
    with internet.entered():
        yield


@contextmanager
def serving(internet, cloche, *args, **settings):
    settings = {"config": CONFIG, "allow_ports": True, "e2b_disk_mb": 256} | settings
    with (
        Server(internet.host(cloche), *args, e2b_memory_mb=512, **settings) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        variables = {"API_URL": server.url, "SANDBOX_URL": server.url, "API_KEY": KEY}
        for name, value in (variables | {"DOMAIN": "localhost"}).items():
            patch.setenv(f"E2B_{name}", value)
        yield server


@pytest.fixture(scope="module")
def server(internet, warm, backend_name):
    with serving(internet, warm.but(backend=backend_name)) as running:
        yield running


@pytest.fixture
def sandbox(server):
    with Sandbox.create(request_timeout=HANG_TIMEOUT) as made:
        yield made


def sh(sandbox, script, **options):
    return sandbox.commands.run(script, timeout=HANG_TIMEOUT, **options).stdout


def ids_of(paginator):
    return [item.sandbox_id for item in paginator.next_items()]


@pytest.mark.on("gvisor", pytest.param("qemu", marks=pytest.mark.slow))
def test_commands_have_users_folders_input_and_real_pids(server, sandbox):
    assert sh(sandbox, "id -un; pwd; sudo id -un; echo $A", envs={"A": "b"}).split() == [
        *("user", "/home/user", "root", "b")
    ]
    assert sh(sandbox, "pwd; echo ~", user="root", cwd="/etc") == "/etc\n/root\n"
    with pytest.raises(e2b.CommandExitException) as failure:
        sh(sandbox, "echo bad >&2; exit 3")
    assert (failure.value.exit_code, failure.value.stderr) == (3, "bad\n")
    assert len(sh(sandbox, "head -c 5000000 /dev/zero")) == 5_000_000

    cat = sandbox.commands.run("exec cat", background=True, stdin=True, timeout=0)
    cat.disconnect()
    assert [process.pid for process in sandbox.commands.list()] == [cat.pid]
    eventually(lambda: sandbox.files.read(f"/proc/{cat.pid}/comm") == "cat\n", pause=0.1)
    again = sandbox.commands.connect(cat.pid, timeout=0)
    again.send_stdin("é")
    sandbox.commands.stream_input(cat.pid, [b"one", b"two"])
    again.close_stdin()
    assert again.wait().stdout == "éonetwo"
    assert sandbox.commands.kill(cat.pid) is False

    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 999", timeout=1)
    eventually(lambda: sandbox.commands.list() == [], pause=0.1)
    assert {(line["key"], line["session"]) for line in server.audit(1)[-5:]} == {
        ("default", sandbox.sandbox_id)
    }


@pytest.mark.on("gvisor")
def test_a_streamed_message_has_a_limit_on_its_size(sandbox):
    count = sandbox.commands.run("wc -c", background=True, stdin=True, timeout=0)
    sandbox.commands.stream_input(count.pid, [bytes(150_000)] * 4)
    with pytest.raises(e2b.SandboxException, match="over 256 KiB"):
        sandbox.commands.stream_input(count.pid, [bytes(600_000)])
    count.close_stdin()
    assert count.wait().stdout == "600000\n"


@pytest.mark.on("gvisor")
def test_a_terminal_is_resized(sandbox):
    terminal = sandbox.pty.create(e2b.PtySize(rows=24, cols=80), timeout=0)
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=123))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    seen = []
    terminal.wait(on_pty=seen.append)
    assert b"30 123" in b"".join(seen)


@pytest.mark.on("gvisor", pytest.param("qemu", marks=pytest.mark.slow))
def test_files_keep_their_bytes_in_every_form_of_upload(sandbox):
    files, data = sandbox.files, os.urandom(3 << 20) + b"\r\n--"
    files.write("form", data, metadata={"from": "a test"})
    files.write("stream", io.BytesIO(data))
    files.write("gzip", data, gzip=True)
    odd = 'd/é "quoted"; 100%'
    files.write_files([{"path": "d/e/empty", "data": ""}, {"path": odd, "data": data}])
    for name in "form", "stream", "gzip", odd:
        assert files.read(name, format="bytes") == data
    moved = files.rename("form", "~/d/form")
    assert (moved.path, moved.owner, moved.permissions) == (
        "/home/user/d/form",
        "user",
        "-rw-r--r--",
    )
    assert (moved.size, moved.metadata) == (len(data), {"from": "a test"})
    assert [entry.name for entry in files.list("d", depth=2)] == ["e", "empty", "form", odd[2:]]
    assert (files.make_dir("new"), files.make_dir("new")) == (True, False)
    files.remove("d")
    with pytest.raises(e2b.FileNotFoundException):
        files.read("d/form")
    with pytest.raises(e2b.SandboxException, match="Permission denied"):
        files.write("/etc/mine", "x")
    with pytest.raises(e2b.NotEnoughSpaceException):
        files.write("stream", iter([bytes(1 << 20)] * 300), gzip=True)
    assert files.read("stream", format="bytes") == data


@pytest.mark.on("gvisor")
def test_a_watch_has_every_change_made_before_it_is_asked(sandbox):
    sandbox.files.make_dir("w")
    watch = sandbox.files.watch_dir("w", recursive=True)
    sandbox.files.write("w/a", "x")
    sandbox.files.rename("w/a", "w/b")
    sandbox.files.remove("w/b")
    events = [f"{event.type.value} {event.name}" for event in watch.get_new_events()]
    assert events == ["create a", "chmod a", "write a", "rename a", "create b", "remove b"]
    assert watch.get_new_events() == []
    watch.stop()


@pytest.mark.on("gvisor")
def test_a_watch_overflows_if_its_entries_are_too_large(sandbox):
    # Each of these characters takes six as JSON.
    code = """import os
open("large", "w"); os.setxattr("large", "user.e2b.note", b"\\1" * 60_000)
for n in range(50): os.link("large", f"w/{n}")"""
    sandbox.files.make_dir("w")
    watch = sandbox.files.watch_dir("w", include_entry=True)
    sh(sandbox, f"python3 -c '{code}'")
    with pytest.raises(e2b.SandboxException, match="some were lost"):
        watch.get_new_events()


@pytest.mark.on("gvisor")
def test_a_signed_url_allows_one_operation_on_one_file(sandbox, folder):
    (folder / "given").write_text("content")
    form = "-Ffile=@given;filename=elsewhere", "-Fnote=not the file"
    curl(*form, sandbox.upload_url("a"), cwd=folder)
    url = sandbox.download_url("a", use_signature_expiration=600)
    assert (curl(url).stdout, sandbox.files.exists("elsewhere")) == ("content", False)
    expired = sandbox.download_url("a", use_signature_expiration=-9)
    for wrong in [url.replace("=a&", "=b&")], [f"{url}&username=root"], ["-dx", url], [expired]:
        assert '"code":401' in curl(*wrong).stdout


@pytest.mark.on("gvisor")
def test_the_code_interpreter_has_contexts_errors_and_rich_results(sandbox):
    run = sandbox.run_code
    first = run("x = 1; print('é'); 'text'")
    assert (first.logs.stdout, first.text, first.execution_count) == (["é\n"], "text", 1)
    other = sandbox.create_code_context(cwd="/tmp")
    failed = run("import os; print(os.getcwd()); x", context=other)
    assert (failed.error.name, failed.logs.stdout, failed.logs.stderr) == (
        "NameError",
        ["/tmp\n"],
        [],
    )
    assert run("x = 2", context=other).error is None
    sandbox.restart_code_context(other)
    assert (run("x", context=other).error.name, run("x").text) == ("NameError", "1")
    sandbox.remove_code_context(other)
    with pytest.raises(e2b.NotFoundException):
        run("x", context=other)
    assert run("[1].map((n: number) => n + 1)[0]", language="ts").text == "2"
    assert run("exit 4", language="bash").error.value == "the exit code is 4"
    with pytest.raises(e2b.SandboxException, match="does not have the language 'r'"):
        run("1", language="r")

    assert repr(run("[1.0, 0.1 + 0.2, 2**70]").results[0].json) == repr([1.0, 0.1 + 0.2, 2**70])
    [table] = run("import pandas as pd; pd.DataFrame({'a': [1, 2]})").results
    assert (table.data, "<table" in table.html) == ({"a": [1, 2]}, True)
    [figure] = run("import matplotlib.pyplot as plt; plt.bar(['a', 'b'], [3, 4]);").results
    assert figure.png.startswith("iVBOR")
    assert [(bar.label, bar.value) for bar in figure.chart.elements] == [("a", 3), ("b", 4)]

    with pytest.raises(e2b.TimeoutException):
        run("import time; time.sleep(999)", timeout=1)
    assert run("x").text == "1"
    assert run("b'x' * 2**30").error.name == "out_of_memory"


@pytest.mark.on("gvisor")
def test_an_image_that_a_cell_saves_is_a_result(sandbox):
    code = "from PIL import Image; Image.new('RGB', (2, 2)).save('a.png')"
    assert [bool(result.png) for result in sandbox.run_code(code).results] == [True]


@pytest.mark.on("gvisor")
def test_a_cells_audit_line_lists_what_was_installed(internet, server, sandbox, remote):
    Registries(internet.site).wheel("requests", "99.0")
    remote.attach(sandbox.sandbox_id).install(["requests"])
    assert sandbox.run_code("import requests; requests.version").text == "99.0"
    lines = eventually(
        lambda: [it for it in server.audit(1) if it["session"] == sandbox.sandbox_id]
    )
    assert lines[-1]["packages"] == ["requests"]


@pytest.mark.on("gvisor")
def test_a_killed_sandbox_ends_its_calls(sandbox):
    command = sandbox.commands.run("sleep 999", background=True, timeout=0)
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(sandbox.run_code, "open('up', 'w'); import time; time.sleep(999)")
        eventually(lambda: sandbox.files.exists("up"), pause=0.1)
        assert (sandbox.kill(), sandbox.kill(), sandbox.is_running()) == (True, False, False)
        for waiting in command.wait, cell.result:
            with pytest.raises(e2b.TimeoutException, match="was killed"):
                waiting()


@pytest.mark.on("gvisor")
def test_sandboxes_are_listed_forked_measured_and_timed_out(server):
    labels = {"job": "a b&c=%"}
    first = Sandbox.create(metadata=labels)
    first.run_code("x = 5")
    [second] = first.fork(timeout=600)
    assert second.run_code("x").text == "5"
    pages = Sandbox.list(query=e2b.SandboxQuery(metadata=labels), limit=1)
    assert [ids_of(pages), ids_of(pages)] == [[second.sandbox_id], [first.sandbox_id]]
    assert not pages.has_next
    info = second.get_info()
    assert round((info.end_at - info.started_at).total_seconds(), -2) == 600
    usage = eventually(second.get_metrics, pause=0.2)[-1]
    assert 0 < usage.mem_used < usage.mem_total == 512 << 20

    assert (second.pause(), second.pause(), second.is_running()) == (True, False, False)
    paused = e2b.SandboxQuery(state=[e2b.SandboxState.PAUSED])
    assert ids_of(Sandbox.list(query=paused)) == [second.sandbox_id]
    assert second.connect().run_code("x").text == "5"
    for each in first, second:
        each.set_timeout(1)
    eventually(lambda: ids_of(Sandbox.list()) == [], pause=0.1)


@pytest.mark.on("gvisor")
def test_a_sandbox_pauses_at_its_timeout_and_outlives_its_server(internet, cloche):
    fetch = "curl -s http://allowed.test/page || true"
    with serving(internet, cloche):
        dozing = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        running = Sandbox.create()
        context = running.create_code_context()
        running.run_code("x = 6", context=context)
        cat = running.commands.run("exec cat", background=True, stdin=True, timeout=0)
        cat.disconnect()
        dozing.run_code("x = 7")
        dozing.set_timeout(0)
        eventually(lambda: dozing.get_info().state == e2b.SandboxState.PAUSED)
        assert dozing.run_code("x").text == "7"
        dozing.pause()
        online = Sandbox.create(api_key=OTHER_KEY)
        assert sh(online, fetch) == "a page"
    with serving(internet, cloche, config=CONFIG.replace("true", "false")):
        assert sh(Sandbox.connect(online.sandbox_id, api_key=OTHER_KEY), fetch) == ""
        states = {item.sandbox_id: item.state.value for item in Sandbox.list().next_items()}
        assert states == {dozing.sandbox_id: "paused", running.sandbox_id: "running"}
        running = Sandbox.connect(running.sandbox_id)
        assert running.run_code("x", context=context).text == "6"
        assert [process.pid for process in running.commands.list()] == [cat.pid]
        running.files.write("kept", "yes")
        waiting = running.commands.run("sleep 999", background=True, timeout=0)
        running.pause(mode="filesystem")
        with pytest.raises(e2b.SandboxException, match="paused"):
            waiting.wait()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Sandbox.connect, [running.sandbox_id] * 3))
        assert (running.commands.list(), running.files.read("kept")) == ([], "yes")
        assert [Sandbox.kill(each.sandbox_id) for each in (running, dozing)] == [True, True]


@pytest.mark.slow
@pytest.mark.on("gvisor")
def test_a_sandbox_past_its_timeout_pauses_again_if_something_else_wakes_it(remote):
    with Sandbox.create(lifecycle={"on_timeout": "pause"}) as sandbox:
        session = remote.attach(sandbox.sandbox_id)
        sandbox.set_timeout(0)
        eventually(lambda: session.info().paused, pause=0.1)
        assert session.exec("1 + 1", timeout=200).value == "2"
        eventually(lambda: session.info().paused, pause=0.1)


@pytest.mark.on("gvisor")
def test_the_internet_needs_the_operators_consent(sandbox):
    fetch = "curl -s http://allowed.test/page http://denied.test/page || true"
    refused = sandbox.commands.run(fetch)
    assert refused.stdout == ""
    assert "allowed.test:80: this server's setting e2b_internet is off" in refused.stderr
    sandbox.update_network({"allow_out": ["allowed.test"], "deny_out": [e2b.ALL_TRAFFIC]})
    assert (sh(sandbox, fetch), sandbox.get_info().allow_internet_access) == ("", False)
    with Sandbox.create(api_key=OTHER_KEY) as other:
        assert sh(other, fetch) == "a page" * 2
        other.update_network({"allow_out": ["allowed.test"], "deny_out": [e2b.ALL_TRAFFIC]})
        assert sh(other, fetch) == "a page"
        other.update_network({"allow_internet_access": False})
        assert sh(other, fetch) == ""


@pytest.mark.on("gvisor")
def test_a_port_is_public_only_if_the_client_and_the_operator_agree(server, sandbox):
    def status(box, **headers):
        return finish(server.send("GET", "/", key="", Host=box.get_host(8000), **headers)).status

    with (
        Sandbox.create(network={"allow_public_traffic": False}) as private,
        Sandbox.create(api_key=OTHER_KEY) as forbidden,
    ):
        for box in sandbox, private, forbidden:
            box.commands.run(SERVE, background=True, timeout=0).disconnect()
        assert [status(box) for box in (sandbox, private, forbidden)] == [200, 403, 403]
        for box in private, forbidden:
            tokens = box.traffic_access_token, sandbox.traffic_access_token
            assert [status(box, e2b_traffic_access_token=token) for token in tokens] == [200, 403]


@pytest.mark.on("gvisor")
def test_a_key_that_is_tried_at_a_private_port_is_checked_like_any_other(server):
    with Sandbox.create(network={"allow_public_traffic": False}) as sandbox:
        host = sandbox.get_host(8000)
        tries = [finish(server.send("GET", "/", key=key, Host=host)) for key in ("", "a-guess")]
    assert [each.status for each in tries] == [403, 401]


@pytest.mark.on("gvisor")
def test_one_key_reaches_nothing_of_anothers(server, sandbox, remote):
    snapshot = sandbox.create_snapshot(name="mine").snapshot_id
    other = {"api_key": OTHER_KEY}
    assert Sandbox.list(**other).next_items() + Sandbox.list_snapshots(**other).next_items() == []
    assert not Sandbox.kill(sandbox.sandbox_id, **other)
    assert not Sandbox.delete_snapshot(snapshot, **other)
    with pytest.raises(e2b.NotFoundException):
        Sandbox.connect(sandbox.sandbox_id, **other)
    with pytest.raises(e2b.SandboxException, match="does not exist"):
        Sandbox.create(snapshot, **other)
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="a-wrong-key")
    for port, path in ("49983", "/files?path=/etc/passwd"), ("49999", "/contexts"):
        headers = {"E2b_Sandbox_Id": sandbox.sandbox_id, "E2b_Sandbox_Port": port}
        assert (
            finish(
                server.send("GET", path, key=OTHER_KEY, X_Access_Token="0" * 64, **headers)
            ).status
            == 401
        )
    assert [image.name for image in remote.images()] == ["e2b:mine:default"]
    assert Sandbox.delete_snapshot(snapshot)


@pytest.mark.on("gvisor")
def test_what_is_not_served_is_named(server):
    for options, name in (
        ({"volume_mounts": {"/mnt/v": "a-volume"}}, "volumeMounts"),
        ({"network": {"deny_out": ["11.22.33.0/24"]}}, "denyOut"),
        ({"memory_mb": 10**6}, "max_memory_mb"),
    ):
        with pytest.raises(e2b.SandboxException, match=name):
            Sandbox.create(**options)
    with pytest.raises(Exception, match="does not serve E2B's POST /volumes"):
        e2b.Volume.create("data")
    with pytest.raises(e2b.BuildException, match="allowed_pulls"):
        Template.build(Template().from_image("python:3.12"), "pulled")


@pytest.mark.on("gvisor")
def test_without_root_a_sandbox_still_runs_code(internet, cloche):
    with serving(internet, cloche, allow_root=False), Sandbox.create() as sandbox:
        assert (sandbox.run_code("import os; os.getuid()").text, sh(sandbox, "id -un")) == (
            "1000",
            "user\n",
        )
        with pytest.raises(e2b.SandboxException, match="without root"):
            sh(sandbox, "id", user="root")


DOCKERFILE = """FROM e2bdev/base
ENV GREETING="hello there" PATH=/opt/tools:$PATH
WORKDIR /app
COPY source/ lib/
COPY *.txt ./
RUN echo $GREETING $PATH > built && head -c 8 /dev/urandom | base64 > random && useradd worker
COPY --chown=worker --chmod=750 a.txt /srv/renamed
USER worker
"""


@pytest.mark.on("gvisor", pytest.param("qemu", marks=pytest.mark.slow))
def test_a_template_is_built_from_a_dockerfile_with_a_cache_of_steps(server, folder):
    (folder / "source/deep").mkdir(parents=True)
    for name in "source/.hidden", "source/deep/file", "a.txt", "b c.txt":
        (folder / name).write_text(name)

    def build(last_step, **options):
        template = Template(folder).from_dockerfile(DOCKERFILE).run_cmd(last_step)
        template = template.set_start_cmd(SERVE, e2b.wait_for_url("http://localhost:8000"))
        log = []
        Template.build(template, "app:v1", memory_mb=600, on_build_logs=log.append, **options)
        return [entry.message for entry in log]

    def survey():
        with Sandbox.create("app:v1", request_timeout=HANG_TIMEOUT) as sandbox:
            assert sandbox.get_info().memory_mb == 600
            script = "id -un; echo $GREETING; stat -c '%U %a' /srv/renamed; find . -type f | sort"
            assert sh(sandbox, script).splitlines() == [
                *("worker", "hello there", "worker 750", "./a.txt", "./b c.txt", "./built"),
                *("./lib/.hidden", "./lib/deep/file", "./random"),
            ]
            assert re.match("hello there /opt/tools:.*:/usr/bin", sandbox.files.read("built"))
            return curl(f"http://{sandbox.get_host(8000)}/random").stdout

    assert "first" in build("echo first")
    random = survey()
    with pytest.raises(e2b.BuildException, match="exit code is 7: broken"):
        build("echo broken >&2; exit 7")
    assert survey() == random
    assert any(line.startswith("CACHED") and "useradd" in line for line in build("echo second"))
    assert survey() == random
    build("echo second", skip_cache=True)
    assert survey() != random

    Template.assign_tags("app:v1", ["stable"])
    assert [tag.tag for tag in Template.get_tags("app")] == ["stable", "v1"]
    assert (Template.exists("app"), Template.exists("app", api_key=OTHER_KEY)) == (True, False)
    Template.remove_tags("app", ["stable", "v1"])
    assert not Template.exists("app")


def call(server, method, target, body=None, key=KEY):
    return finish(server.send(method, target, body, key="", X_Api_Key=key))


def request_build(server, key=KEY):
    """Returns the path that starts the build."""
    build = call(server, "POST", "/v3/templates", {"name": "plain"}, key).json["buildID"]
    return f"/v2/templates/plain/builds/{build}"


@pytest.mark.on("gvisor")
def test_a_plan_that_is_too_large_or_has_a_bad_hash_is_refused(server):
    for step, words in (
        ({"type": "RUN", "args": ["#" * 2**20]}, "over 1 MiB"),
        ({"type": "COPY", "args": ["a", "b"], "filesHash": "a b"}, "not the hash of any files"),
    ):
        reply = call(server, "POST", request_build(server), {"steps": [step]})
        assert (reply.status, words in reply.json["message"]) == (400, True), reply


@pytest.mark.on("gvisor")
@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"type": "USER", "args": ["two words"]}, "give USER or USER:GROUP"),
        ({"type": "ENV", "args": ["LARGE", "x" * 200_000]}, "passes the limit"),
    ],
    ids=["USER", "ENV"],
)
def test_a_build_fails_at_the_step_whose_setting_no_sandbox_could_have(server, step, words):
    path = request_build(server)
    assert call(server, "POST", path, {"steps": [step]}).status == 202
    status = f"{path.removeprefix('/v2')}/status"
    reason = eventually(lambda: call(server, "GET", status).json.get("reason"), pause=0.05)
    assert (reason["step"], words in reason["message"]) == ("1", True), reason


@pytest.mark.on("gvisor")
def test_a_key_that_loses_root_can_neither_start_a_build_nor_take_a_snapshot(internet, cloche):
    with serving(internet, cloche) as server, Sandbox.create(api_key=OTHER_KEY) as sandbox:
        path = request_build(server, OTHER_KEY)
        assert "reloaded" in server.reload(f"{CONFIG}\nallow_root = false")
        reply = call(server, "POST", path, {"steps": []}, OTHER_KEY)
        assert (reply.status, "a build needs root" in reply.json["message"]) == (400, True)
        with pytest.raises(e2b.SandboxException, match="a snapshot needs root"):
            sandbox.create_snapshot()


@pytest.mark.on("gvisor")
def test_a_build_ends_with_its_key(internet, cloche):
    with serving(internet, cloche) as server:
        path = request_build(server, OTHER_KEY)
        plan = {"steps": [{"type": "RUN", "args": ["echo $((6 * 7))-up; sleep 999"]}]}
        assert call(server, "POST", path, plan, OTHER_KEY).status == 202

        def status():
            return call(server, "GET", f"{path.removeprefix('/v2')}/status", key=OTHER_KEY)

        eventually(lambda: b"42-up" in status().body, pause=0.05)
        server.reload("")
        eventually(lambda: server.load() == 0)
        server.reload(CONFIG)
        assert "revoked" in status().json["reason"]["message"]


@pytest.mark.on("gvisor")
def test_the_files_of_builds_fill_only_a_quarter_of_the_cache(internet, cloche):
    def offer(name):
        return call(server, "GET", f"/templates/plain/files/{name}").json

    def upload(name, size):
        target = offer(name)["url"].removeprefix(server.url)
        return finish(server.send("PUT", target, os.urandom(size), key=""))

    empty = cloche.but(cache=cloche.cwd / "cache")
    with serving(internet, empty, cache_max_mb=8, offline=True, pool_languages="") as server:
        assert [upload(name, 1_500_000).status for name in "ab"] == [200, 200]
        assert [offer(name)["present"] for name in "ab"] == [False, True]
        assert "a quarter of cache_max_mb" in upload("c", 2**21 + 1).json["message"]


@pytest.mark.on("gvisor")
def test_a_snapshot_keeps_files_and_variables_of_the_environment(server):
    with Sandbox.create(envs={"A": "b"}) as sandbox:
        sh(sandbox, "echo kept | sudo tee /opt/file; sudo rm /bin/tar")
        snapshot = sandbox.create_snapshot()
        assert [it.snapshot_id for it in sandbox.list_snapshots().next_items()] == [
            snapshot.snapshot_id
        ]
    with Sandbox.create(snapshot.snapshot_id) as copy:
        assert sh(copy, "cat /opt/file; echo $A; ls /bin/tar 2> /dev/null || true") == "kept\nb\n"
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)


def example(page, language):
    [code] = [
        code
        for code in re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
        if "e2b" in code
    ]
    return code, "".join(f"{line}\n" for line in re.findall(r"(?:#|//) => (.*)", code))


JAVASCRIPT = """
import assert from "node:assert";
{
  const box = await Sandbox.create();
  const context = await box.createCodeContext({ language: "javascript" });
  assert.equal((await box.runCode("6 * 7", { context })).text, "42");
  await box.files.makeDir("d");
  let notify;
  const change = new Promise((resolve) => { notify = resolve; });
  const watch = await box.files.watchDir("d", notify);
  await box.files.write([{ path: "d/a", data: "é" }, { path: "d/b", data: new Blob(["b"]) }]);
  assert.equal((await change).name, "a");
  await watch.stop();
  assert.equal((await box.commands.run("cat d/a d/b")).stdout, "éb");
  assert.equal(await (await fetch(await box.downloadUrl("d/a"))).text(), "é");
  const web = await box.commands.run("python3 -m http.server 8000", { background: true });
  await web.disconnect();
  assert.equal(await (await fetch(`https://${box.getHost(8000)}/d/b`)).text(), "b");
  await box.kill();
  assert.equal(await box.isRunning(), false);
}
"""


@pytest.mark.on("gvisor")
def test_the_manuals_examples_and_javascript_work_with_only_a_domain(
    internet, cloche, certificates
):
    tls = f"--tls-cert={certificates}/server.pem", f"--tls-key={certificates}/server.key"
    (cloche.cwd / "node_modules").symlink_to(ROOT / "build/clients/node_modules")
    typescript, printed = example("README.md", "ts")
    (cloche.cwd / "main.mjs").write_text(typescript + JAVASCRIPT)
    python, printed_too = example("docs/guides/e2b.md", "py")
    variables = {"E2B_DOMAIN": "allowed.test:9443", "E2B_API_KEY": KEY}
    variables |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(internet.ca))
    others = {name: value for name, value in os.environ.items() if not name.startswith("E2B_")}
    with serving(
        internet, cloche, *tls, listen="0.0.0.0:9443", port_url="https://*.allowed.test:9443"
    ):
        for command, expected in (
            (["node", "main.mjs"], printed),
            ([sys.executable, "-c", python], printed_too),
        ):
            run = subprocess.run(
                [*internet.prefix(cloche.cwd), *command],
                env=others | variables,
                capture_output=True,
                text=True,
                timeout=HANG_TIMEOUT,
                check=False,
            )
            assert (run.returncode, run.stdout) == (0, expected), run.stderr
