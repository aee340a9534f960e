"""Both Python clients, against a real server."""

import ast
import asyncio
import inspect
import itertools
import pickle
import socket
import threading
import time
import typing
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cloche as sdk
from harness import eventually
from service import KEY, Server

pytestmark = pytest.mark.on("quick")
FOREVER = {"code": "echo up; sleep 999", "language": "shell", "timeout": 999}


class Blocking:
    """Lets one test drive an AsyncClient as it does a Client."""

    def __init__(self, *args, **options):
        self.client = sdk.AsyncClient(*args, **options)

    def __getattr__(self, name):
        return lambda *args, **options: asyncio.run(getattr(self.client, name)(*args, **options))

    def map(self, *args, **options):
        results = self.client.map(*args, **options)
        loop = asyncio.new_event_loop()
        try:
            while True:
                yield loop.run_until_complete(anext(results))
        except StopAsyncIteration:
            return
        finally:
            loop.run_until_complete(results.aclose())
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()


@pytest.fixture(params=[sdk.Client, Blocking])
def kind(request, environment):
    return request.param


@pytest.fixture
def client(kind, server):
    return kind(server.url, api_key=KEY)


def test_a_result_is_typed_and_whole(client):
    code = "import sys\nsys.stdout.buffer.write(sys.stdin.buffer.read())\n"
    code += "open('o', 'w').write('é')\n1 / 0"
    result = client.exec(code, stdin=b"caf\xe9", download="o", id="mine", timeout=None)
    assert (result.status, result.exit_code, result.ok, result.id) == ("exited", 1, False, "mine")
    assert (result.output, result.stdout_bytes) == ("caf\ufffd", b"caf\xe9")
    assert (result.exception.name, result.stderr_bytes) == (
        "ZeroDivisionError",
        result.stderr.encode(),
    )
    assert (result.changed_files, result.downloads) == (
        [sdk.ChangedFile("o", 2)],
        {"o": "é".encode()},
    )
    assert result.timing.total_ms == result.duration_ms > result.timing.execute_ms
    assert "seccomp" in result.isolation.layers
    assert pickle.loads(pickle.dumps(result)) == result


def test_the_types_cover_the_api(server):
    schemas = server.openapi["components"]["schemas"]
    options = {*sdk.Options.__annotations__, "code"} - {
        "on_stdout",
        "on_stderr",
        "on_ports",
        "on_progress",
    }
    assert options == set(schemas["Request"]["properties"])
    assert set(sdk.Limits.__annotations__) == set(schemas["Limits"]["properties"])
    assert {*sdk.ExecResult.__annotations__, "event"} == set(schemas["Result"]["properties"])
    assert typing.get_type_hints(sdk.exec)["return"] is sdk.ExecResult


def public_members(kind):
    """Each method's parameters, with their kinds and defaults; None for a property."""
    members = {name: it for name, it in inspect.getmembers(kind) if not name.startswith("_")}
    return {
        name: [(p.name, p.kind, p.default) for p in inspect.signature(it).parameters.values()]
        if callable(it)
        else None
        for name, it in members.items()
    }


@pytest.mark.parametrize("name", ["Client", "Session", "Command"])
def test_the_blocking_and_async_classes_have_the_same_methods(name):
    blocking, asynchronous = (public_members(getattr(sdk, it)) for it in (name, f"Async{name}"))
    assert asynchronous.pop("aclose", None) == blocking.get("close")
    assert asynchronous == blocking


def test_the_sdks_imports_form_no_cycle():
    """Neither among its modules, nor among its private folders."""
    root, modules, folders = Path(sdk.__file__).parent, {}, {}
    for path in root.glob("_*/*.py"):
        folder = path.parent.name
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), f"cloche.{folder}")
                imported = {source, *(f"{source}.{alias.name}" for alias in node.names)}
                modules.setdefault(f"cloche.{folder}.{path.stem}", set()).update(imported)
                folders.setdefault(folder, set()).update({source.split(".")[1]} - {folder})
    assert "cloche._session.operations" in TopologicalSorter(modules).static_order()
    assert list(TopologicalSorter(folders).static_order())[-1] == "_client"


async def test_concurrent_calls_of_an_async_session_start_no_thread(server, monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda it: (started.append(it), start(it)))
    async with sdk.AsyncClient(server.url, api_key=KEY).session(language="sh") as session:
        cat = await session.command(["cat"], background=True)
        waits = [asyncio.create_task(cat.wait()) for _ in range(20)]
        await asyncio.gather(*(session.write_file(f"{n}", f"{n}") for n in range(8)))
        cells = await asyncio.gather(*(session.exec(f"cat {n}", timeout=200) for n in range(8)))
        assert [cell.stdout for cell in cells] == list("01234567")
        assert not any(wait.done() for wait in waits)
        await cat.close_stdin()
        assert [result.ok for result in await asyncio.gather(*waits)] == [True] * 20
    assert started == []


def test_an_async_session_over_tls_outlives_its_loop_and_not_its_client(tls_server, certificates):
    alice = certificates / "alice.pem", certificates / "alice.key"
    options = {"url": tls_server.url, "cert": alice, "ca": certificates / "ca.pem"}
    client, data = sdk.AsyncClient(**options), bytes(range(256)) * 9999
    first, second = asyncio.run(client.session()), asyncio.run(client.session())
    asyncio.run(first.write_file("f", data))
    assert asyncio.run(first.read_file("f")) == data
    assert [info.id for info in sdk.Client(**options).sessions()] == [first.id, second.id]
    asyncio.run(client.close())
    eventually(lambda: sdk.Client(**options).sessions() == [])


async def test_an_async_transfer_can_be_cancelled_and_warns_its_caller(server, folder):
    (folder / "big").write_text("old")
    async with sdk.AsyncClient(server.url, api_key=KEY).session(language="sh") as session:
        await session.upload(folder, "d")
        await session.exec("head -c 200M /dev/zero > big; ln -s big d/link", timeout=200)
        download = asyncio.create_task(session.download("big", folder))
        while not (download.done() or list(folder.glob(".cloche-*"))):
            await asyncio.sleep(0.001)
        download.cancel()
        with pytest.raises(asyncio.CancelledError):
            await download
        assert {path.name: path.read_text() for path in folder.iterdir()} == {"big": "old"}
        with pytest.warns(UserWarning, match="link") as caught:
            assert await session.download("d", folder) == [folder / "d/big"]
        assert caught[0].filename == __file__


def test_files_come_from_text_bytes_and_paths(client, folder):
    (folder / "tree/empty").mkdir(parents=True)
    (folder / "tree/go").write_text("#!/bin/sh\necho went")
    (folder / "tree/go").chmod(0o755)
    (folder / "tree/link").symlink_to("go")
    files = {"a": "text\n", "d/b": b"bytes\n", "t": folder / "tree"}
    result = client.exec("cat a d/b; t/link; ls -d t/empty", language="sh", files=files)
    assert result.stdout == "text\nbytes\nwent\nt/empty\n"
    assert client.exec("tree/go", language="sh", files=["tree"]).stdout == "went\n"


def test_callbacks_get_whole_characters_while_the_code_runs(client):
    out, err = [], []
    code = r"printf 'caf\303'; sleep 0.5; printf '\251'; printf '\377\342' >&2"
    client.exec(code, language="sh", on_stdout=out.append, on_stderr=err.append)
    assert ("".join(out), "".join(err)) == ("café", "\ufffd\ufffd")


def test_a_callback_that_raises_stops_the_code(client, server):
    def fail(text):
        raise ValueError(text)

    with pytest.raises(ValueError, match="up") as caught:
        client.exec(**FOREVER, on_stdout=fail)
    assert type(caught.value) is ValueError
    eventually(lambda: server.load() == 0)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"timeout": 9999}, sdk.InvalidRequestError, "timeout is 9999.* 3600"),
        ({"timeot": 1}, sdk.InvalidRequestError, "unknown field 'timeot'"),
        ({"timeout": float("nan")}, sdk.InvalidRequestError, "timeout cannot be sent"),
        ({"stdin": Path("in.txt")}, sdk.InvalidRequestError, "stdin is a path"),
        ({"args": "abc"}, sdk.InvalidRequestError, "list of strings"),
        ({"args": ["\ud800"]}, sdk.InvalidRequestError, "surrogate"),
        ({"stdin": object()}, sdk.InvalidRequestError, "of type object"),
        ({"files": ["absent"]}, sdk.InvalidRequestError, "absent.*check the path"),
        ({"files": {"big": bytes(40 << 20)}}, sdk.InvalidRequestError, "max_request_mb"),
        ({"on_stdout": []}, sdk.InvalidRequestError, "on_stdout"),
        ({"require": ["gvisor", "vm"]}, sdk.IsolationUnavailableError, "is required"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_have_a_class_a_cause_and_a_remedy(client, options, error, words):
    with pytest.raises(error, match=words) as caught:
        client.exec("1", **options)
    assert pickle.loads(pickle.dumps(caught.value)).code == caught.value.code


def test_a_client_that_is_set_up_wrongly_says_so(kind, server):
    with pytest.raises(sdk.AuthenticationError, match="not known"):
        kind(server.url, api_key="wrong").exec("1")
    for args, options, words in (
        ([server.url], {"pool": 1}, "pool"),
        ([server.url], {"api_key": "a\r\nX: y"}, "header"),
        ([server.url], {"ca": "ca.pem"}, "https"),
        (["https://127.0.0.1"], {"ca": "absent.pem"}, "absent.pem"),
        (["ftp://host"], {}, "ftp"),
        ([], {"api_key": "k"}, "URL"),
    ):
        with pytest.raises(sdk.InvalidConfigError, match=words):
            kind(*args, **options)


def test_map_is_ordered_and_yields_errors(client):
    jobs = [
        "sleep 1; echo a",
        {"code": "cat", "stdin": "b\n"},
        {"code": "", "cpus": -1},
        5,
        "echo c",
    ]
    results = list(client.map(jobs, language="shell"))
    assert [getattr(r, "stdout", type(r)) for r in results] == [
        *("a\n", "b\n", sdk.InvalidRequestError, sdk.InvalidRequestError, "c\n")
    ]


def test_map_is_lazy_and_closing_it_cancels_the_rest(client, server):
    numbers = itertools.count()
    jobs = ({"code": "echo first", "language": "sh"} if n == 0 else FOREVER for n in numbers)
    results = client.map(jobs, concurrency=2)
    assert next(results).stdout == "first\n"
    results.close()
    assert next(numbers) <= 16
    eventually(lambda: server.load() == 0)


def test_map_takes_each_job_as_it_is_then_and_loses_none_to_a_later_error(client, folder):
    def jobs():
        job = {"code": "cat a b", "files": {"b": folder / "b"}, "language": None}
        for n in "123":
            job["files"]["a"] = n
            (folder / "b").write_text(n)
            yield job
        raise KeyError("a bad row")

    results = client.map(jobs(), language="sh", concurrency=1)
    assert [next(results).stdout for _ in range(3)] == ["11", "22", "33"]
    with pytest.raises(KeyError, match="a bad row"):
        next(results)


def test_a_callbacks_own_sandbox_error_repeats_nothing(client):
    def fail(text):
        seen.append(text)
        raise sdk.BusyError("another server")

    seen = []
    [error] = client.map(["print(1)"], on_stdout=fail)
    assert (str(error), seen) == ("another server", ["1\n"])


def test_a_slow_callback_is_named_when_it_costs_the_code_its_time(client):
    pauses = iter([2])
    result = client.exec(
        "yes", language="sh", timeout=1.5, on_stdout=lambda _: time.sleep(next(pauses, 0.001))
    )
    assert result.status == "timeout"
    assert "read slowly" in result.warnings[0]


def test_an_async_map_can_be_fed_from_its_own_results(server, environment):
    async def main():
        queue = asyncio.Queue()

        async def jobs():
            while code := await queue.get():
                yield code

        queue.put_nowait('print(\'print("", end="")\')')
        async for result in sdk.AsyncClient(server.url, api_key=KEY).map(jobs()):
            queue.put_nowait(result.stdout)
        return result.stdout

    assert asyncio.run(main()) == ""


def test_a_loop_that_is_held_up_loses_no_call(server, environment):
    async def main():
        client, calls = sdk.AsyncClient(server.url, api_key=KEY), []
        for _ in range(12):  # Each is at another step when the loop stands still.
            calls.append(asyncio.create_task(client.status()))
            await asyncio.sleep(0)
        time.sleep(3)
        return [status["key"] for status in await asyncio.gather(*calls)]

    assert asyncio.run(main()) == ["default"] * 12


def test_exec_reports_a_busy_server_and_map_waits_for_it(kind, cloche):
    with Server(cloche, capacity=1, max_queue=0) as server:
        client = kind(server.url, api_key=KEY)
        running = server.occupy()
        with pytest.raises(sdk.BusyError) as caught:
            client.exec("1")
        assert caught.value.retry_after >= 1
        threading.Timer(0.5, running.close).start()
        assert [r.stdout for r in client.map(["print(1)", "print(2)"])] == ["1\n", "2\n"]


def test_closing_a_client_cancels_its_runs(client, server):
    with ThreadPoolExecutor() as threads:
        started = threading.Event()
        run = threads.submit(client.exec, **FOREVER, on_stdout=lambda _: started.set())
        assert started.wait(300)
        client.close()
        assert isinstance(run.exception(), sdk.ConnectionLostError)
    eventually(lambda: server.load() == 0)
    with pytest.raises(sdk.SandboxError, match="closed"):
        client.exec("1")
    with pytest.raises(sdk.SandboxError, match="closed"):
        list(client.map(itertools.repeat("1")))


def test_cancelling_a_task_stops_the_code(server, environment):
    async def main():
        started = asyncio.Event()

        async def on_stdout(_):
            started.set()

        client = sdk.AsyncClient(server.url, api_key=KEY)
        task = asyncio.create_task(client.exec(**FOREVER, on_stdout=on_stdout))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(eventually, lambda: server.load() == 0)

    asyncio.run(main())


def test_a_lost_reply_is_not_retried(kind, cloche):
    def relay():
        """Passes one request on, and drops the answer."""
        near, _ = listener.accept()
        with near, server.connect() as far:
            far.sendall(near.recv(9999))
            far.recv(1)

    with Server(cloche) as server, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay).start()
        with pytest.raises(sdk.ConnectionLostError, match="may have run"):
            kind(f"127.0.0.1:{listener.getsockname()[1]}", api_key=KEY).exec("1")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert len(server.audit(1)) == 1


def test_mutual_tls(kind, tls_server, certificates):
    ca, alice = certificates / "ca.pem", (certificates / "alice.pem", certificates / "alice.key")
    client = kind(tls_server.url, cert=alice, ca=ca)
    assert client.exec("wc -c", language="sh", stdin=bytes(999_999)).stdout == "999999\n"
    with pytest.raises(sdk.InvalidRequestError, match="max_request_mb"):
        client.exec("", stdin=bytes(60 << 20))
    with pytest.raises(sdk.UnreachableError, match="certificate"):
        kind(tls_server.url, cert=alice, ca=certificates / "other-ca.pem").status()
    with pytest.raises(sdk.AuthenticationError):
        kind(tls_server.url, ca=ca).status()


def test_the_modules_functions_follow_the_variables(server, environment):
    environment.setenv("CLOCHE_URL", server.url)
    assert not sdk.is_enabled()
    environment.setenv("CLOCHE_API_KEY", KEY)
    assert sdk.is_enabled()

    async def as_in_a_notebook():
        return sdk.exec("print(1)").stdout + (await sdk.exec_async("print(2)")).stdout

    assert asyncio.run(as_in_a_notebook()) == "1\n2\n"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment.setenv("CLOCHE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert not sdk.is_enabled()
        with pytest.raises(sdk.UnreachableError, match="cloche serve"):
            sdk.exec("1")


def test_to_text_leaves_out_caches_and_gives_the_error_its_room_first(remote):
    result = remote.exec(
        r"""mkdir -p node_modules/a __pycache__ out
        touch mine node_modules/a/{1..1100} __pycache__/a out/{1..99}
        printf '10%%\r\e[1m100%%\e[0m\r\n'; seq 200 >&2; exit 1""",
        language="shell",
    )
    paths = {file.path for file in result.changed_files}
    assert (len(paths), {"mine", "out/99"} <= paths) == (1000, True)
    text = result.to_text(1050)
    assert text.startswith(
        f"exit code 1\n[stdout]\n[1 more, overwritten by \\r] 100%\n[stderr]\n{result.stderr}"
    )
    assert ("[files]\nmine (0 bytes)\n" in text, "node_modules" in text) == (True, False)
    assert text.endswith("and 80 more, most of them in out")


def test_to_text_fits_and_keeps_what_matters(server, environment):
    client = server.client()
    result = client.exec("print('HEAD' + 'x' * 9999 + 'TAIL'); open('f', 'w'); raise KeyError('k')")
    text = result.to_text(600)
    assert text.startswith("exit code 1\n[stdout]\nHEADx")
    assert [
        part
        for part in ("xTAIL", "characters cut", "KeyError: 'k'", "f (0 bytes)")
        if part not in text
    ] == []
    assert all(len(result.to_text(size)) <= size for size in range(700))
    assert client.exec("").to_text() == "exit code 0, no output"
    assert (
        client.exec("while True: pass", timeout=0.1)
        .to_text()
        .startswith("timed out: the limit is 0.1 s")
    )


def test_names_that_are_not_utf8_stay_apart(remote):
    code = r"""
for n, name in enumerate([b"caf\xe9", b"caf\xe8", rb"caf\xe8"]):
    open(name, "w").write(str(n))"""
    result = remote.exec(code, download=["*"], timeout=200)
    assert sorted(result.downloads) == [r"caf\xe8", r"caf\xe8~", r"caf\xe9"]
    assert sorted(result.downloads.values()) == [b"0", b"1", b"2"]
    assert {file.path for file in result.changed_files} == {r"caf\xe8", r"caf\xe9"}
