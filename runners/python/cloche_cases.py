"""Forks a waiting `python3 main.py` for each case. src/guest/judge/fork_server.h has the protocol.

A case may have a test: a token, a NUL, and code. The host then ends main.py with a call of
`run_test`, and takes the token in the notes as the sign that the code has reached its end.
"""

import _socket
import os
import resource  # If `wait4` loaded it, no later child could skip its shutdown.
import sys
from os import fork, fstat, lseek, wait4

import cloche_notes

TEST_NAME = "<test>"
MOST_FIRST_FDS = 16


def _no_test() -> None:
    pass


run_test = _no_test


def serve(agent: int, script: str) -> None:
    """Returns in each child, and never in the server."""
    # Python has opened the script already, and each child needs an offset of its own in it.
    reader = next(fd for fd in range(agent + 1, MOST_FIRST_FDS) if _is_open_on(fd, script))
    offset = lseek(reader, 0, os.SEEK_CUR)
    is_shadowed = "resource" not in sys.modules  # The code has a file of that name.
    sys.modules["resource"] = resource  # For `wait4`.
    line = _socket.socket(fileno=agent)
    while parts := line.recvmsg(1, _socket.CMSG_SPACE(16))[1]:
        *stdio, test = fds = memoryview(parts[0][2]).cast("i").tolist()
        if not (child := fork()):
            line.close()
            if is_shadowed:
                del sys.modules["resource"]
            for number, fd in enumerate(stdio):
                os.dup2(fd, number)
            _take_test(os.pread(test, fstat(test).st_size, 0))
            fds.append(os.open(script, os.O_RDONLY))
            lseek(os.dup2(fds[-1], reader, inheritable=False), offset, os.SEEK_SET)
        for fd in fds:
            os.close(fd)
        if not child:
            return
        line.sendall(b"%16d" % child)
        _, status, usage = wait4(child, 0)
        line.sendall(b"%16d%16d" % (status, usage.ru_maxrss))
    os._exit(0)


def _is_open_on(fd: int, path: str) -> bool:
    try:
        return os.path.samestat(fstat(fd), os.stat(path))
    except OSError:
        return False


def _take_test(test: bytes) -> None:
    global run_test
    token, _, code = test.decode().partition("\0")
    names = vars(sys.modules["__main__"])

    def run() -> None:
        try:
            exec(compile(code, TEST_NAME, "exec", dont_inherit=True), names)
        except Exception:
            import linecache

            linecache.cache[TEST_NAME] = len(code), None, code.splitlines(keepends=True), TEST_NAME
            raise
        cloche_notes.note("value", token)

    if token:
        run_test = run
