"""Judging: a verdict for each test, which a submission cannot earn by any shortcut."""

import asyncio
import json
from pathlib import Path

import pytest

import cloche as sdk
from harness import fits, status_mb, usual_cache
from service import KEY, Server

pytestmark = pytest.mark.on("quick")
EVERYWHERE = pytest.mark.on("gvisor", "container", pytest.param("qemu", marks=pytest.mark.slow))
SUMS = [{"stdin": "1 2\n", "expected": "3\n"}, {"stdin": "2 2", "expected": "\ufeff4\r\n"}]
ADD = {
    "python": "print(sum(map(int, input().split())))",
    "javascript": """const [a, b] = `${require('fs').readFileSync(0)}`.split(' ');
      console.log(+a + +b)""",
    "shell": "read a b; echo $((a + b))",
    "c": """#include <stdio.h>
      int main() { int a, b; scanf("%d %d", &a, &b); printf("%d", a + b); }""",
    "cpp": """#include <bits/stdc++.h>
      int main() { int a, b; std::cin >> a >> b; std::cout << a + b; }""",
}
ADD_WITH_MORE_COMPILERS = {
    "java": """/* public class Not */
      final public class Sum { public static void main(String[] args) {
      var in = new java.util.Scanner(System.in);
      System.out.println(in.nextInt() + in.nextInt()); } }""",
    "go": """package main; import "fmt"
      func main() { var a, b int; fmt.Scan(&a, &b); fmt.Println(a + b) }""",
    "rust": """fn main() { let text = std::io::read_to_string(std::io::stdin()).unwrap();
      println!("{}", text.split_whitespace().map(|w| w.parse::<i64>().unwrap()).sum::<i64>()); }""",
}
DO_AS_TOLD = "import os, sys, time\nexec(sys.stdin.read())"


@pytest.fixture(scope="module")
def server(warm, backend_name):
    with Server(warm.but(backend=backend_name)) as running:
        yield running


def verdicts(judgement):
    return [test.verdict for test in judgement.tests]


def told(*steps):
    return [{"stdin": step, "expected": "ok"} for step in steps]


@pytest.mark.parametrize("language", ADD)
def test_each_language_is_judged_and_runs(remote, language):
    tests = [*SUMS, {"stdin": "2 3", "expected": "6"}]
    judged = remote.judge(ADD[language], tests, language=language, id="a")
    assert verdicts(judged) == ["accepted", "accepted", "wrong_answer"], judged.tests
    assert (judged.id, judged.verdict, judged.passed, judged.total) == ("a", "wrong_answer", 2, 3)
    assert judged.tests[2].stdout.strip() == "5"
    assert remote.exec(ADD[language], language=language, stdin="4 5").stdout.strip() == "9"


@pytest.mark.slow
@pytest.mark.parametrize("language", ADD_WITH_MORE_COMPILERS)
def test_the_grading_image_has_more_compilers(cloche, language):
    usual = cloche.but(cache=usual_cache())
    assert usual.start("image", "build", "grading", stderr=None).wait() == 0
    code = ADD_WITH_MORE_COMPILERS[language]
    lines = [{"code": each, "tests": SUMS, "memory_mb": 256} for each in (code, code + "{")]
    (cloche.cwd / "jobs").write_text("\n".join(map(json.dumps, lines)))
    results = usual("batch", "jobs", "-l", language, "--image", "grading").stdout.splitlines()
    assert [json.loads(line)["verdict"] for line in results] == ["accepted", "compile_error"], (
        results
    )
    assert (
        usual.result(code, "--image", "grading", language=language, stdin=b"4 5")["stdout"] == "9\n"
    )
    with Server(usual, images="grading", run_code_image="grading") as server:
        body = {"code": code, "language": language, "stdin": "4 5", "compile_timeout": 200}
        assert server.ask("POST", "/run_code", body).json["run_result"]["stdout"] == "9\n"


@EVERYWHERE
def test_each_verdict_leaves_the_next_test_unharmed(remote):
    failures = {
        "print('no')": "wrong_answer",
        "print('ok'); 1 / 0": "runtime_error",
        "print('ok', flush=True); os.kill(os.getpid(), 11)": "runtime_error",
        "print('ok')\nwhile True: pass": "time_limit",
        "all = [b'x' * 2**20 + bytes(n) for n in range(2000)]": "memory_limit",
        "while True: print('ok' * 1000)": "output_limit",
        "os.kill(os.getppid(), 9); time.sleep(0.1); sys.exit(3)": "runtime_error",
        "os.fork() and os._exit(0); time.sleep(1); print('ok')": "wrong_answer",
        "os.killpg(0, 9)": "runtime_error",
    }
    steps = [step for failure in failures for step in (failure, "print('ok')")]
    seconds = 1 if remote.exec("").isolation.backend != "qemu" else 10
    limits = {"cpu_seconds": seconds, "max_stdout": 100_000}
    judged = remote.judge(DO_AS_TOLD, told(*steps), limits=limits, memory_mb=64, timeout=200)
    expected = [each for verdict in failures.values() for each in (verdict, "accepted")]
    assert verdicts(judged) == expected, judged.tests
    assert judged.tests[2].reason == "ZeroDivisionError: division by zero"
    assert judged.tests[6].cpu_ms >= seconds * 1000 > judged.tests[7].cpu_ms


@EVERYWHERE
def test_a_test_finds_nothing_of_the_one_before(remote, folder):
    look = """
import glob, json, random
assert not hasattr(json, "mark") and "MARK" not in os.environ
assert open("data/in").read() == "abc" and os.readlink("data/link") == "in"
assert os.stat("data").st_mode & 0o777 == 0o755
assert not any(glob.glob(place + "/left*") for place in (".", "/tmp", "/dev/shm", "/workspace"))
assert not [name for name in glob.glob("/proc/*/cmdline") if b"sleep" in open(name, "rb").read()]
print("ok"); print(random.random(), file=sys.stderr)
"""
    spoil = """
json.mark = os.environ["MARK"] = "1"
open("data/in", "w").write("xyz")
os.system("mkdir -p left/a /tmp/left /workspace/left; touch /dev/shm/left; chmod 0 left data")
"""
    linger = "os.system('rm -r main.py data; ln -s /tmp data; setsid sleep 99 > /dev/null 2>&1 &')"
    (folder / "data").mkdir()
    (folder / "data/in").write_text("abc")
    (folder / "data/link").symlink_to("in")
    tests = told(look + spoil, look + spoil, look + linger, look)
    judged = remote.judge(DO_AS_TOLD, tests, files=folder / "data", timeout=200)
    assert verdicts(judged) == ["accepted"] * 4, judged.tests
    assert len({test.stderr for test in judged.tests}) == 4


def test_a_case_in_python_behaves_as_a_run_does(remote):
    code = (
        """import atexit, os, sys, threading, time
print(__name__, __file__, sys.argv, os.environ["A"], sys.path[0])
print(sorted(os.listdir("/proc/self/fd")))
threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()
atexit.register(print, "at exit")
print(open("/dev/stdin").read())
"""
        + "# A long file.\n" * 1000
        + "print('end')"
    )
    for env in {"A": "b"}, {"A": "b", "PYTHONHASHSEED": "1"}:
        options = {"args": ["c"], "env_vars": env}
        test = {"stdin": "in", "expected": remote.exec(code, stdin="in", **options).stdout}
        judged = remote.judge(code, [test] * 2, compare="exact", **options)
        assert judged.verdict == "accepted", (judged.tests, test)
    modules = remote.judge("import sys; print(*sys.modules)", SUMS).tests
    assert modules[0].stdout == modules[1].stdout


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("def double(n): return 2 * n", "accepted"),
        ("def double(n): return n", "wrong_answer"),
        ("def double(n): return m", "runtime_error"),
        ("def double(n) return 2 * n", "compile_error"),
        ("def double(n): return eval('(')", "runtime_error"),
        ("print('passed'); raise SystemExit(0)", "wrong_answer"),
        ("import os\ndef double(n): os._exit(0)", "wrong_answer"),
        ("import atexit, os; atexit.register(os._exit, 0); double = abs", "wrong_answer"),
        (
            "def double(n): return int(open(__file__).read().count('== ' + '42') > 0) * 42",
            "wrong_answer",
        ),
    ],
)
def test_a_tests_code_must_reach_its_end(remote, code, verdict):
    assert remote.judge(code, [{"code": "assert double(21) == 42"}]).verdict == verdict


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_a_tests_code_in_node(remote, language):
    checks = "require('assert').equal(double(21), 42)", "console.assert(double(21) === 42)"
    tests = [{"code": check} for check in checks]
    bodies = "2 * n", "n", "global.process.exit(0)"
    jobs = [{"code": f"function process() {{}}; const double = n => {body}"} for body in bodies]
    outcomes = remote.map(jobs, tests=tests, language=language)
    assert list(map(verdicts, outcomes)) == [["accepted"] * 2] + [["wrong_answer"] * 2] * 2


def test_a_submission_may_start_workers_or_be_held_to_one_process(remote):
    code = """import multiprocessing
def double(n): return 2 * n"""
    test = "print(*multiprocessing.get_context('spawn').Pool(1).map(double, [21]))"
    assert remote.judge(code, [{"code": test, "expected": "42"}]).verdict == "accepted"
    alone = remote.judge(DO_AS_TOLD, told("print('ok')", "os.fork()"), max_processes=1)
    assert verdicts(alone) == ["accepted", "runtime_error"]


def test_the_compiler_has_its_own_limits_and_the_stack_is_deep(remote):
    code = """#include <bits/stdc++.h>
int sum(int n) { volatile char pad[16] = {}; return n ? sum(n - 1) + 1 + pad[0] : 0; }
int main() { std::cout << sum(500000); }"""
    judged = remote.judge(code, [{"expected": "500000"}], language="cpp", memory_mb=64)
    assert judged.verdict == "accepted", judged.tests
    broken = remote.judge("int main() { return x; }", SUMS, language="c")
    assert (broken.verdict, broken.passed, broken.total, broken.tests) == (
        "compile_error",
        0,
        2,
        [],
    )
    assert "undeclared" in broken.compile_output


def test_large_output_is_compared_and_only_its_ends_are_kept(remote):
    code = "print(*range(int(input())))"
    expected = "\n".join(map(str, range(10**6)))
    tests = [{"stdin": str(10**6 + extra), "expected": expected} for extra in (0, 1, 0)]
    judged = remote.judge(code, tests, stop_at_failure=True)
    assert (verdicts(judged), judged.total) == (["accepted", "wrong_answer"], 3)
    assert judged.tests[1].reason == "the output should end before token 1000001"
    assert len(judged.tests[0].stdout) <= 4096


def test_fifty_megabytes_of_output_need_flat_memory(server, remote):
    """White space is skipped, so the expected text is short and only the output could fill it."""
    code = "print('first'); [print(' ' * 10**6) for _ in range(50)]; print('last')"
    remote.judge("", [{"expected": ""}])
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # This resets the peak.
    before = status_mb(server.pid, "VmHWM")
    judged = remote.judge(code, [{"expected": "first last"}, {"expected": "first lost"}])
    assert verdicts(judged) == ["accepted", "wrong_answer"]
    assert fits(status_mb(server.pid, "VmHWM") - before, 10)


def test_an_upload_may_have_the_name_of_a_module_that_forks_the_cases(remote):
    files = {f"{name}.py": f"word = '{name}'" for name in ("resource", "linecache")}
    code = "import linecache, resource; print(linecache.word, resource.word)"
    judged = remote.judge(code, [{"expected": "linecache resource"}] * 2, files=files)
    assert verdicts(judged) == ["accepted"] * 2, judged.tests


def test_what_cannot_be_judged_is_an_error(server, remote):
    for tests, options, words in (
        ([], {}, "there are no tests"),
        ([{"stdin": "1"}], {}, r"tests\[0\] checks nothing"),
        ([{"expected": 3}], {}, r"tests\[0\].expected is 3"),
        ([{"output": "3"}], {}, "output"),
        (SUMS, {"compare": "lines"}, "choose"),
        (SUMS, {"root": True}, "root"),
        (SUMS, {"language": "rust"}, "the image grading"),
        ([{"code": "1"}], {"language": "c"}, "cannot have code in c"),
    ):
        with pytest.raises(sdk.InvalidRequestError, match=words):
            remote.judge("1", tests, **options)
    with pytest.raises(sdk.InvalidRequestError, match="no interpreter for cpp"):
        remote.session(language="cpp")
    judging = sdk.AsyncClient(server.url, api_key=KEY).judge("exit(127)", SUMS)
    assert asyncio.run(judging).verdict == "runtime_error"


def test_all_tests_together_are_held_to_the_ceiling(cloche):
    with Server(cloche, max_timeout=2) as server, server.client() as client:
        judged = client.judge("import time; time.sleep(99)", SUMS * 50, timeout=1.5)
    assert verdicts(judged) == ["time_limit"] * 2
    assert "max_timeout" in judged.tests[1].reason


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_batch_counts_verdicts_and_resumes(cloche, server, is_remote):
    close = {"compare": {"tolerance": 0.01}, "tests": [{"expected": "0.333"}]}
    lines = [
        {"problem": "sum", "code": ADD["python"], "tests": SUMS},
        {"problem": "sum", "code": "print(3)", "tests": SUMS},
        {"problem": 2, "code": "print(1 / 3)"} | close,
        {"problem": 2, "code": "print(0.3333)"} | close,
        {"code": "pass"},
    ]
    (cloche.cwd / "jobs").write_text("\n".join(map(json.dumps, lines)))
    if is_remote:
        cloche = server.reached_by(cloche)
    first, again = (cloche("batch", "jobs", "-o", "out").stderr.decode() for _ in range(2))
    for summary in first, again:
        assert "1 exited with 0, 3 accepted, 1 wrong_answer" in summary
        assert "2 problems: pass@1 75%, pass@2 100%" in summary
    assert "(5 from before)" in again
    second = json.loads((cloche.cwd / "out").read_text().splitlines()[1])
    assert (second["problem"], second["passed"], second["total"]) == ("sum", 1, 2)
