"""POST /run_code, with SandboxFusion's own client."""

import asyncio
import base64
import json

import pytest
import sandbox_fusion as fusion

from harness import HANG_TIMEOUT, assert_refused, eventually
from registries import Registries
from service import KEY, Server, curl, finish

pytestmark = pytest.mark.on("quick")
ONCE = {"max_attempts": 1, "client_timeout": HANG_TIMEOUT}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def with_key(server):
    return server.url.replace("//", f"//cloche:{KEY}@")


def request(code, language, **fields):
    times = {"run_timeout": 200, "compile_timeout": 200}
    return fusion.RunCodeRequest(code=code, language=language, **times | fields)


@pytest.fixture
def run(server):
    return lambda *args, **fields: fusion.run_code(
        request(*args, **fields), with_key(server), **ONCE
    )


def test_sixty_four_at_once_are_all_answered_whatever_the_queue_holds(cloche):
    async def main(url):
        asks = [request("echo $(($(cat) * 2))", "bash", stdin=str(n)) for n in range(64)]
        return await asyncio.gather(*(fusion.run_code_async(ask, url, **ONCE) for ask in asks))

    with Server(cloche, "--no-auth", key="", max_queue=50) as server:
        replies = asyncio.run(main(server.url))
    assert {reply.status for reply in replies} == {"Success"}
    assert [reply.run_result.stdout for reply in replies] == [f"{n * 2}\n" for n in range(64)]


@pytest.mark.parametrize(
    ("language", "code", "printed"),
    [
        ("python", "print(input() * 2)", "aa\n"),
        ("nodejs", "console.log(require('fs').readFileSync(0) + 'b')", "ab\n"),
        ("typescript", "const n: number = 7; console.log(n)", "7\n"),
        ("pytest", "def test_it(): assert 1 + 1 == 2", "1 passed"),
        ("cpp", "#include <cstdio>\nint main() { std::putchar(std::getchar() + 2); }", "c"),
    ],
)
def test_languages(run, language, code, printed):
    reply = run(code, language, stdin="a")
    assert (reply.status, reply.message, reply.run_result.return_code) == ("Success", "", 0), reply
    assert printed in reply.run_result.stdout
    assert (reply.compile_result is not None) == (language == "cpp")


def test_each_kind_of_failure_is_told_apart(run):
    exited = run("echo no >&2; exit 3", "bash")
    assert (exited.status, exited.run_result.status) == ("Failed", "Finished")
    assert (exited.run_result.return_code, exited.run_result.stderr) == (3, "no\n")
    late = run("sleep 99", "bash", run_timeout=0.1)
    assert (late.status, late.run_result.status) == ("Failed", "TimeLimitExceeded")
    assert late.run_result.return_code is None
    wrong = run("int main() { return x; }", "cpp")
    assert (wrong.status, wrong.run_result, wrong.compile_result.return_code) == ("Failed", None, 1)
    assert wrong.message == ""


def test_the_same_source_is_compiled_once(run):
    code = '#include "n.h"\nint main() { return N; }'
    replies = [
        run(code, "cpp", files={"n.h": base64.b64encode(b"#define N %d" % n).decode()})
        for n in (1, 1, 2)
    ]
    assert [reply.run_result.return_code for reply in replies] == [1, 1, 2]
    assert replies[0].compile_result == replies[1].compile_result != replies[2].compile_result


def test_files_go_in_and_come_back(run):
    data = base64.b64encode(bytes(range(256))).decode()
    wanted = ["copy[1]", "./a/in", "absent"]
    reply = run("cp a/in 'copy[1]'", "bash", files={"a/in": data}, fetch_files=wanted)
    assert reply.files == {"copy[1]": data, "./a/in": data}
    assert "absent" in reply.message


def test_the_request_that_verl_sends(server):
    body = {"compile_timeout": 200, "run_timeout": 200, "stdin": None, "memory_limit_MB": 64}
    body |= {"code": "x = b'x' * 99**4", "language": "python", "files": {}, "fetch_files": []}
    reply = server.ask("POST", "/run_code", body).json
    assert (reply["status"], reply["run_result"]["return_code"]) == ("Failed", 137)
    assert "64 MB" in reply["message"]


def test_a_delayed_reply_sends_heartbeats_and_is_still_json(cloche):
    with Server(cloche, capacity=1) as server:
        holder = server.occupy()
        body = {"code": "echo 1", "language": "bash", "run_timeout": 200}
        waiting = server.send("POST", "/run_code", body).getresponse()
        assert waiting.read(1) == b" "
        holder.close()
        assert json.loads(waiting.read())["run_result"]["stdout"] == "1\n"
        hasty = server.send("POST", "/run_code", body | {"code": "sleep 999"})
        eventually(server.load)
        hasty.close()
        eventually(lambda: not server.load())


def test_unknown_callers_web_pages_and_bad_requests_are_refused(server):
    body = {"code": "1", "language": "python"}

    def ask(password, body=body, **headers):
        basic = "Basic " + base64.b64encode(f"cloche:{password}".encode()).decode()
        return server.ask("POST", "/run_code", body, Authorization=basic, **headers)

    finish(server.send("POST", "/run_code", body, key="")).assert_refused(401, "unauthenticated")
    ask("wrong").assert_refused(401, "unauthenticated", "not known")
    ask(KEY, Origin="https://page.test").assert_refused(403, "forbidden")
    ask(KEY, body | {"language": "lean"}).assert_refused(400, "invalid_request", "'lean'", "cpp")
    ask(KEY, {"code": "1"}).assert_refused(400, "invalid_request", "language")


DEEP = {
    "cpp": """#include <cstdio>
int sum(int n) { volatile char pad[32] = {}; return n ? sum(n - 1) + 1 + pad[0] : 0; }
int main() { std::printf("%d", sum(1000000)); }""",
    "python": """import functools, sys, threading
sys.setrecursionlimit(10**6)
@functools.lru_cache(None)
def count(n): return n and count(n - 1) + 1
count(50_000), count.cache_clear()
threading.Thread(target=lambda: print(count(50_000) * 20, end="")).start()""",
}


@pytest.mark.on("gvisor", "container")
@pytest.mark.parametrize("language", DEEP)
def test_deep_recursion_passes_as_in_sandbox_fusion(run, language):
    reply = run(DEEP[language], language)
    assert (reply.run_result.stdout, reply.run_result.stderr) == ("1000000", "")


def test_the_operator_chooses_the_packages_and_the_image(internet, networked):
    Registries(internet.site).wheel("chosen", "3.0")
    body = json.dumps({"code": "import chosen; print(chosen.version)", "language": "python"})
    with Server(networked, listen=f"unix:{networked.cwd}/s", run_code_packages="chosen") as server:
        reply = curl("--unix-socket", f"{networked.cwd}/s", "http://x/run_code", "--json", body)
        assert json.loads(reply.stdout)["run_result"]["stdout"] == "3.0\n", server.log
    wrong = networked.but(env={"CLOCHE_RUN_CODE_IMAGE": "absent"})
    assert_refused(wrong("serve"), "CLOCHE_RUN_CODE_IMAGE", "`images`")
