"""Code behaves as under `python3 main.py`, `node main.js` and `bash main.sh`."""

import json
import subprocess

import pytest

PYTHON = {
    "main guard": ('if __name__ == "__main__": print("in")', "in\n"),
    "global in a comprehension": (
        "import math\ndef f(): return [math.floor(x) for x in (1.5, 2.5)]\nprint(f())",
        "[1, 2]\n",
    ),
    "script identity": (
        "import sys; print(sys.argv, __file__, sys.path[0], sys.orig_argv)",
        "['main.py'] /home/user/main.py /home/user ['python3', 'main.py']\n",
    ),
    "own class pickles": (
        "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
        "<class '__main__.A'>\n",
    ),
    "argparse": ("import argparse; print(argparse.ArgumentParser().parse_args())", "Namespace()\n"),
    "no stdin": (
        "import os, subprocess\ntry: input()\nexcept EOFError: print('eof')\n"
        "print(os.read(0, 9), subprocess.run(['cat']).returncode)",
        "eof\nb'' 0\n",
    ),
    "fork": (
        "import os, sys\nprint('one')\nif os.fork() == 0: sys.exit(0)\nos.wait(); print('two')",
        "one\ntwo\n",
    ),
    "orderly exit": (
        "import atexit, threading, time\natexit.register(print, 'atexit')\n"
        "threading.Thread(target=lambda: (time.sleep(0.5), print('thread'))).start()\n"
        "f = open('/dev/stdout', 'w'); f.write('unclosed')",
        "thread\natexit\nunclosed",
    ),
    "libraries": (
        "import numpy, sqlite3, uuid\nm = numpy.ones((200, 200))\n"
        "print((m @ m)[0, 0], uuid.uuid1().version, sqlite3.connect(':memory:').execute('select 7')"
        ".fetchone())",
        "200.0 1 (7,)\n",
    ),
    "localhost": (
        "import socket\nserver = socket.create_server(('localhost', 8000))\n"
        "socket.create_connection(('localhost', 8000)); print(server.accept()[1][0])",
        "127.0.0.1\n",
    ),
    "asyncio and a terminal": (
        "import asyncio, os; print(asyncio.run(asyncio.sleep(0, 5)), os.isatty(os.openpty()[1]))",
        "5 True\n",
    ),
    "empty": ("", ""),
}

JAVASCRIPT = {
    "import": ("import path from 'node:path'; console.log(path.sep)", "/\n"),
    "require": ("console.log(require('path').sep, require.main === module)", "/ true\n"),
    "top-level await": ("console.log(await Promise.resolve(3))", "3\n"),
    "await in a template": ("#!/usr/bin/node\nconsole.log(`${await 4}`)", "4\n"),
    "await in a statement": ("const n = await 5; console.log(n)", "5\n"),
    "await in a function": ("(async () => console.log(await 6, typeof module))()", "6 object\n"),
    "require with await": ("const os = require('os'); console.log(await os.EOL.length)", "1\n"),
    "pending timer": ("setTimeout(() => console.log('late'), 300)", "late\n"),
    "exit after output": ("console.log('q'.repeat(300000)); process.exit()", "q" * 300000 + "\n"),
    "fork and worker": (
        "const { Worker, isMainThread } = require('worker_threads');\n"
        "if (process.send) console.log('child');\nelse if (!isMainThread) console.log('worker');\n"
        "else require('child_process').fork(__filename).on('exit', () => new Worker(__filename));",
        "child\nworker\n",
    ),
}

TYPESCRIPT = {
    "types": ("enum E { A = 4 }\nconst n: number = E.A; console.log(n)", "4\n"),
    "a file made at run time": (
        "require('fs').writeFileSync('a.json', '7'); console.log(require('./a.json'))",
        "7\n",
    ),
    "commonjs": (
        "import { sep } from 'path'; if (require.main === module) console.log(sep)",
        "/\n",
    ),
    "await": ("console.log(await (5 as number), typeof import.meta.url)", "5 string\n"),
}

SHELL = {
    "a normal machine": (
        "touch ~/a; cat <(echo fd); TZ=Asia/Kolkata date -d @0 +%H:%M; whoami; echo e >/dev/stdout",
        "fd\n05:30\nuser\ne\n",
    ),
    "no stdin": ("read v; echo $?", "1\n"),
    "script identity": ('echo "$0 $# $- ${BASH_ENV-unset} $LINENO"', "main.sh 0 hB unset 1\n"),
    "a child that is still writing": ("exec > >(cat); echo through", "through\n"),
    "a compiler": (
        """echo 'int puts(); int main() { puts("c"); }' > a.c && gcc a.c && ./a.out""",
        "c\n",
    ),
    "the promised tools": (
        "for t in pip uv npm esbuild git curl jq tar gzip unzip file pytest; do "
        "command -v $t >/dev/null || echo no $t; done",
        "",
    ),
}

CASES = {"python": PYTHON, "javascript": JAVASCRIPT, "typescript": TYPESCRIPT, "shell": SHELL}


@pytest.mark.parametrize(
    ("language", "name"), [(language, name) for language in CASES for name in CASES[language]]
)
def test_program(cloche, language, name):
    code, expected = CASES[language][name]
    assert cloche.out(code, language=language) == expected


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pool(cloche, method):
    code = f"""
import concurrent.futures, multiprocessing
def square(n): return n * n
if __name__ == "__main__":
    context = multiprocessing.get_context("{method}")
    with concurrent.futures.ProcessPoolExecutor(mp_context=context) as pool:
        print(list(pool.map(square, range(4))))
"""
    assert cloche.out(code) == "[0, 1, 4, 9]\n"


def test_the_runner_leaves_no_trace_in_python(cloche):
    state = (
        "import os, sys\nprint(sorted(set(sys.modules) - {'atexit'}), sys.path, sys.flags,"
        " len(sys.path_hooks), sorted(os.environ), os.listdir('/proc/self/fd'), sorted(globals()))"
    )
    plain = cloche.sh(
        f'cat > main.py <<"END"\n{state}\nEND\nenv -u PWD -u SHLVL -u _ python3 main.py'
    )
    assert cloche.out(state) == plain


def test_unittest_sees_no_foreign_arguments(cloche):
    code = "import unittest\nclass T(unittest.TestCase):\n  def test(self): pass\nunittest.main()"
    result = cloche.result(code)
    assert result["ok"]
    assert "Ran 1 test" in result["stderr"]


def test_the_scientific_stack_draws_cjk_text_without_a_warning(cloche):
    code = """
import matplotlib.pyplot as plt, pandas, requests, scipy, sympy
pandas.Series([1, 2]).plot(title="气温 気温 기온"); plt.savefig("plot.png")
"""
    assert cloche.out(code, "--download", "plot.png") == ""
    assert (cloche.cwd / "plot.png").read_bytes().startswith(b"\x89PNG")


VECTOR_WORK = """
import math, numpy as np
for size in (12, 300, 5000):
    for kind in ("i2", "i4", "i8", "f4", "f8"):
        a = np.random.default_rng(size).permutation(size).astype(kind)
        plain, middle = a.tolist(), size // 2
        assert a[a.argsort()].tolist() == np.sort(a).tolist() == sorted(plain)
        assert a[a.argpartition(middle)[middle]] == np.partition(a, middle)[middle] == middle
        assert a.argmax() == plain.index(size - 1)
        assert a.astype("f8") @ a == sum(n * n for n in plain)
        for name in ("exp", "log1p", "sin", "tanh", "sqrt"):
            exact = [getattr(math, name)(n / size) for n in plain]
            assert np.allclose(getattr(np, name)(a / size), exact, 1e-5), name
"""


def test_vector_instructions_give_the_right_answers(cloche):
    cloche.out(VECTOR_WORK)


def test_the_image_is_byte_compiled(cloche):
    log = cloche.sh("python3 -v -c 'import numpy, json' 2>&1")
    assert ("matches" in log, "stale" in log, "could not create" in log) == (True, False, False)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import sys; print(sys.stdin.buffer.read().hex())"),
        ("python", "print(open(0, 'rb').read().hex())"),
        ("javascript", "console.log(require('fs').readFileSync('/dev/stdin').toString('hex'))"),
        ("shell", "od -An -tx1 | tr -d ' '"),
    ],
)
def test_stdin_is_the_real_bytes(cloche, language, code):
    data = b"4\n5 6\r\n\xff\0"
    assert cloche.out(code, language=language, stdin=data) == data.hex() + "\n"


def test_stdin_that_is_never_read(cloche):
    assert cloche.out("print('mine')", stdin=b"x" * 2_000_000) == "mine\n"


def test_an_open_but_silent_stdin_delays_nothing(cloche):
    with cloche.start("run", "print(1)", stdin=subprocess.PIPE) as process:
        assert process.wait(timeout=100) == 0
        assert process.stdout.read() == b"1\n"


def test_a_python_traceback_is_plain(cloche):
    result = cloche.result("def f():\n    raise ValueError('é')\nf()")
    expected = (
        "Traceback (most recent call last):\n"
        '  File "/home/user/main.py", line 3, in <module>\n    f()\n    ~^^\n'
        "  File \"/home/user/main.py\", line 2, in f\n    raise ValueError('é')\nValueError: é\n"
    )
    assert (result["exit_code"], result["stderr"]) == (1, expected)
    assert result["exception"] == {"name": "ValueError", "message": "é", "traceback": expected}


@pytest.mark.parametrize(
    ("language", "code", "name", "place"),
    [
        ("python", "def (", "SyntaxError", "line 1"),
        ("javascript", "\nnull.x", "TypeError", "main.js:2"),
        ("javascript", "await Promise.reject(new RangeError())", "RangeError", "main.js:1"),
        ("typescript", "type T = 1\n\nthrow new Error('x')", "Error", "main.ts:3"),
        ("typescript", "let = = 1", "SyntaxError", "main.ts:1"),
    ],
)
def test_uncaught_exceptions(cloche, language, code, name, place):
    result = cloche.result(code, language=language)
    assert (result["exit_code"], result["exception"]["name"]) == (1, name)
    assert place in result["stderr"]
    assert "/run/cloche" not in result["stderr"]


def test_an_exit_is_no_exception(cloche):
    assert cloche.result("import sys; sys.exit('bad')")["exception"] is None


ECHO = {
    "python": "import json, os, sys; print(json.dumps([os.environ['V'], *sys.argv[1:]]))",
    "javascript": "console.log(JSON.stringify([process.env.V, ...process.argv.slice(2)]))",
    "typescript": "console.log(JSON.stringify([process.env.V!, ...process.argv.slice(2)]))",
    "shell": "jq -nc '[env.V, $ARGS.positional[]]' --args -- \"$@\"",
}


@pytest.mark.parametrize("language", ECHO)
@pytest.mark.parametrize("more", [[], ["-e", "TZ=UTC"]], ids=["prepared", "new interpreter"])
def test_variables_and_arguments_arrive_exactly(cloche, language, more):
    value = "a'b\"c $HOME `id` = \\\n売上\n"
    args = ["--help", "", value]
    output = cloche.out(ECHO[language], *more, "-e", f"V={value}", "--", *args, language=language)
    assert json.loads(output) == [value, *args]


@pytest.mark.parametrize(
    ("language", "variable", "code", "expected"),
    [
        ("python", "PYTHONHASHSEED=0", "import sys; print(sys.flags.hash_randomization)", "0"),
        (
            "python",
            "PYTHONPATH=/x",
            "import os,sys; print(os.getenv('PYTHONPATH'), sys.path[1])",
            "/x /x",
        ),
        ("python", "TZ=Asia/Kolkata", "import time; print(time.localtime(0).tm_min)", "30"),
        ("python", "PATH=/nowhere", "import os; print(os.getenv('PATH'))", "/nowhere"),
        ("javascript", "NODE_OPTIONS=--title=t", "console.log(process.title)", "t"),
        ("shell", "SHELLOPTS=noglob", "echo /b*", "/b*"),
    ],
)
def test_variables_that_an_interpreter_reads_as_it_starts(
    cloche, language, variable, code, expected
):
    assert cloche.out(code, "-e", variable, language=language) == expected + "\n"


SOURCES = {
    "a.py": "#!/usr/bin/env python3\n# coding: utf-8\nif True:\n    print('é')\n",
    "a.js": "#!/usr/bin/env node\nconsole.log('é')\n",
    "a.sh": "#!/bin/bash\nif true; then\n  echo é\nfi\n",
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_source_as_windows_saves_it(cloche, name, encoding):
    comments = ("//" if name == "a.js" else "#") + " filler\n"
    text = SOURCES[name] + comments * 30_000
    (cloche.cwd / name).write_text(text, encoding=encoding, newline="\r\n")
    result = cloche.json(name)
    assert (result["stdout"], result["stderr"]) == ("é\n", "")


def test_python_source_in_a_declared_encoding(cloche):
    (cloche.cwd / "a.py").write_bytes(b"# -*- coding: latin-1 -*-\nprint('caf\xe9')")
    assert cloche.json("a.py")["stdout"] == "café\n"


@pytest.mark.parametrize("language", ["python", "javascript", "shell"])
def test_a_cold_boot_behaves_the_same(cloche, language):
    result = cloche.result(ECHO[language], "--cold", "-e", "V=v", "--", "a", language=language)
    assert (result["start"], json.loads(result["stdout"])) == ("boot", ["v", "a"])


def test_a_failure_that_pytest_caught_is_no_exception(cloche):
    (cloche.cwd / "test_a.py").write_text("def test(): assert False")
    result = cloche.result("import pytest; exit(pytest.main(['-q']))", "--upload", "test_a.py")
    assert (result["exit_code"], result["exception"]) == (1, None)


def test_an_mjs_file_is_a_module(cloche):
    (cloche.cwd / "a.mjs").write_text("console.log(this) // no line end")
    assert cloche.json("a.mjs")["stdout"] == "undefined\n"


@pytest.mark.parametrize(
    ("code", "stdout", "exit_code"),
    [
        ("print(1, end='')", "1", 0),
        ("class A:\n  def __del__(self): print('del')\na = A()", "del\n", 0),
        (
            "class A:\n  __slots__ = ()\n  def __del__(a): print('del')\na = (A(),)",
            "del\n",
            0,
        ),
        ("def g():\n  try: yield\n  finally: print('end')\nx = g(); next(x)", "end\n", 0),
        (
            "import _weakref as w\nclass R(w.ref): __str__ = 'gone'.format\n"
            "s = {1}; w.r = R(s, print)",
            "gone\n",
            0,
        ),
        ("f = open('/dev/stdout', 'w'); f.write('unflushed')", "unflushed", 0),
        (
            "f = open(1, 'w', closefd=False); f.write('old'); l = [[] for _ in 'x' * 99999]",
            "old",
            0,
        ),
        ("import ctypes; ctypes.CDLL(None).puts(b'from C')", "from C\n", 0),
        ("import io, sys; sys.stdout = sys.__stdout__ = open(1, 'w'); print('new')", "new\n", 0),
        ("import atexit; atexit.register(print, 'bye')", "bye\n", 0),
        ("import os, time\nif not os.fork(): time.sleep(0.05); print('child')", "child\n", 0),
        ("import sys; globals().clear(); __import__('sys').exit(3)", "", 3),
        ("import sys; del __file__, __cached__; sys.exit(3)", "", 3),
        ("import builtins, sys; sys.modules['__main__'] = builtins; sys.exit(4)", "", 4),
        ("import sys; sys.excepthook = lambda *a: delattr(sys, 'last_' + 'value'); 1 / 0", "", 1),
        ("import os; os.kill = os._exit = None", "", 0),
        ("import os; print(1, end=''); os.close(1)", "", 120),
    ],
)
def test_python_ends_as_it_would_with_its_whole_shutdown(cloche, code, stdout, exit_code):
    result = cloche.result(code)
    assert (result["stdout"], result["exit_code"]) == (stdout, exit_code)


def test_a_program_that_stops_itself_has_not_finished(cloche):
    result = cloche.result("import os; os.closerange(0, 3); os.kill(os.getpid(), 19)", "-t", "2")
    assert result["status"] == "timeout"


def test_a_program_that_could_not_be_started_is_not_a_success(cloche):
    def run(open_files):
        return cloche.result("print(1)", "-e", "A=1", "--limit", f"open_files={open_files}")

    assert (run(1)["ok"], run(4)["stdout"]) == (False, "1\n")
