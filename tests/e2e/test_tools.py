"""Functions of the host that a session's code can call."""

import asyncio
import functools
import math
import threading

import pytest

import cloche as sdk
from harness import eventually
from service import KEY


def search(query: str, *, limit: int = 2) -> list[str]:
    """Finds things."""
    return [query] * limit


async def later(value):
    await asyncio.sleep(0.01)
    return value


class OutOfStockError(LookupError):
    pass


def order(item):
    raise OutOfStockError(f"no {item}") if item else ValueError("name an item")


def unsendable():
    return object()


@pytest.fixture
def session(remote):
    with remote.session(tools=[search, later, order, unsendable], timeout=200) as opened:
        yield opened


def test_python_calls_tools_and_sees_their_signatures(session):
    result = session.exec("found = search('é', limit=3); later(found)")
    assert (result.value, list(result.variables)) == ("['é', 'é', 'é']", ["found"])
    shown = session.exec("import inspect; print(inspect.signature(search), search.__doc__)")
    assert shown.stdout == "(query: str, *, limit: int = 2) -> list[str] Finds things.\n"
    assert "Host tools: search, later, order, unsendable" in session.summary()
    session.reset()
    assert session.exec("search('a')").value == "['a', 'a']"


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_javascript_calls_tools(session, language):
    code = "[search('a', {limit: 1}), await later(Buffer.from([0, 255])), later({a: -Infinity})]"
    result = session.exec(code, language=language)
    assert result.value == "[ [ 'a' ], <Buffer 00 ff>, { a: -Infinity } ]", result
    assert session.exec("search.description", language=language).value == "'Finds things.'"
    failed = session.exec("order('tea')", language=language).exception
    assert (failed.name, failed.message) == ("OutOfStockError", "no tea")


def test_arguments_and_answers_arrive_unchanged(remote):
    value = [
        None,
        True,
        2**70,
        math.inf,
        "\ud800",
        b"\0\xff",
        {"$bytes": "text"},
        {"a": {"$dict": 1}},
    ]
    seen = []
    with remote.session(tools={"echo": lambda x: seen.append(x) or x}, timeout=200) as session:
        assert session.exec(f"inf = 1e999; echo({value!r})").value == repr(value)
        assert seen == [value]
        assert session.exec("len(echo(bytes(2 * 2**20)))").value == str(2 * 2**20)
        assert session.exec("echo(bytes(13 * 2**20))").exception.name == "ValueError"
        assert session.exec("echo({1})").exception.name == "TypeError"


def test_an_answer_too_large_for_the_server_is_the_tools_error(remote):
    with remote.session(tools={"big": lambda: bytes(5 * 2**20)}, timeout=200) as session:
        assert "max_request_mb" in session.exec("big()").exception.message


def test_an_exception_on_the_host_is_raised_in_the_guest(session):
    code = "try:\n    order('tea')\nexcept LookupError as error:\n    print(repr(error))\norder('')"
    result = session.exec(code)
    assert result.stdout == "OutOfStockError('no tea')\n"
    assert result.stderr.endswith("ValueError: name an item\n")
    assert "test_tools" not in result.stderr
    for code in ("search()", "unsendable()"):
        assert session.exec(code).exception.name == "TypeError"


RAW = """
import socket
def raw(request):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect("/run/cloche/session/calls")
        line.sendall(request)
        return line.makefile().read()
"""


def test_only_the_named_functions_can_be_called(remote):
    def fetch(path, *, token):
        return [path, len(token)]

    tools = [functools.partial(fetch, token="secret")]
    with remote.session(tools=tools, timeout=200) as session:
        assert session.exec("import inspect; str(inspect.signature(fetch))").value == "'(path)'"
        assert session.exec("fetch('a')").value == "['a', 6]"
        assert session.exec("fetch('a', token='mine')").exception.name == "TypeError"
        session.exec(RAW)
        for name in ("eval", "fetch.func", "__import__"):
            request = f'{name}\n{{"args": ["1"], "kwargs": {{}}}}\n'.encode()
            assert "NameError" in session.exec(f"raw({request!r})").value
        for arguments in (b"\x80\x04K\x01.", b"[]", b"[" * 99_999, b'{"args": 1, "kwargs": 2}'):
            request = b"fetch\n" + arguments + b"\n"
            assert '"error"' in session.exec(f"raw({request!r})").value


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_a_cell_that_times_out_in_a_tool_keeps_its_state(remote, language):
    def stall():
        eventually(lambda: not session.info().busy, pause=0.05)

    with remote.session(tools=[stall], language=language, timeout=200) as session:
        session.exec("keep = 42")
        result = session.exec("stall()", timeout=2)
        assert (result.status, result.state, session.exec("keep").value) == (
            "timeout",
            "kept",
            "42",
        )


def test_a_tool_can_use_its_session_and_other_sandboxes(remote):
    def nested():
        session.write_file("gift", remote.exec("print(42)", cpus=2).stdout)
        with pytest.raises(sdk.InvalidRequestError, match="waiting"):
            session.exec("1")

    with remote.session(tools=[nested], timeout=200) as session:
        assert session.exec("nested(); open('gift').read()").value == "'42\\n'"


def test_an_async_session_answers_calls_side_by_side(server):
    barrier = threading.Barrier(3)
    code = "from concurrent.futures import ThreadPoolExecutor as Pool\n"
    code += "sorted(Pool(3).map(meet, 'abc')), loop()"

    async def main():
        mine = asyncio.get_running_loop()

        async def loop():
            return asyncio.get_running_loop() is mine

        tools = {"meet": lambda _: barrier.wait(100), "loop": loop}
        async with sdk.AsyncClient(server.url, api_key=KEY).session(tools=tools) as session:
            return await session.exec(code, timeout=200)

    assert asyncio.run(main()).value == "([0, 1, 2], True)"


async def test_an_async_session_passes_on_what_a_future_cannot_carry(server):
    tools = {"first": lambda: next(iter([]))}
    async with sdk.AsyncClient(server.url, api_key=KEY).session(tools=tools) as session:
        assert (await session.exec("first()", timeout=200)).exception.name == "StopIteration"


def test_whoever_runs_a_cell_answers_its_calls(server, remote, session):
    assert remote.attach(session.id).exec("search('a')").exception.name == "NameError"
    assert remote.attach(session.id, tools=[search]).exec("search('a')").ok
    plain = server.ask("POST", f"/v1/sessions/{session.id}/execute", {"code": "search('a')"})
    assert "x-ndjson" in plain.json["exception"]["message"]


@pytest.mark.parametrize(
    "tools", [search, [lambda: 1], [search, search], ["search"], {"a b": search}]
)
def test_bad_tools_are_refused(remote, tools):
    with pytest.raises(sdk.InvalidRequestError, match="tool"):
        remote.session(tools=tools)
