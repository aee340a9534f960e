"""Does ten times the work cost more than ten times as much? Run `./dev python bench/scaling.py`.

Each size gets a new server. Its memory is its own peak, less what it held after a trivial run.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import cloche
from host import children_of, describe_host, megabytes, timed


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"expected {wanted!r:.200}, but got {found!r:.200}")


def code(client: cloche.Client, lines: int) -> None:
    program = "n = 0\n" + "n = n + 1  # A line of a usual length, no more.\n" * lines + "print(n)"
    expect(client.exec(program, timeout=600).stdout, f"{lines}\n")


def files(client: cloche.Client, count: int) -> None:
    given = {f"in/{n}": b"x" * 100 for n in range(count)}
    result = client.exec("", files=given, download=["in"], timeout=600)
    expect(len(result.downloads), count)


def file_size(client: cloche.Client, size_mb: int) -> None:
    with client.session() as session:
        session.write_file("data", data := os.urandom(size_mb << 20))
        expect(session.read_file("data"), data)


def output(client: cloche.Client, size_mb: int) -> None:
    sizes: list[int] = []
    program = f"for _ in range({size_mb << 10}): print('x' * 1023)"
    client.exec(program, timeout=600, on_stdout=lambda text: sizes.append(len(text)))
    expect(sum(sizes), size_mb << 20)


def cells(client: cloche.Client, count: int) -> None:
    with client.session() as session:
        for n in range(count):
            expect(session.exec(f"v{n} = {n}; v{n}").value, str(n))


def sessions(client: cloche.Client, count: int) -> None:
    with ExitStack() as stack:
        for n in range(count):
            expect(stack.enter_context(client.session(memory_mb=128)).exec(str(n)).value, str(n))


Work = Callable[[cloche.Client, int], None]
USUAL: dict[Work, int] = {code: 2000, files: 200, file_size: 10, output: 2, cells: 200, sessions: 3}


def measure(work: Work, size: int) -> tuple[float, float]:
    with cloche.Client(pool=0) as client:
        sessions(client, 1)
        code(client, 1)
        status = Path(f"/proc/{children_of(os.getpid())[0]}/status")
        status.with_name("clear_refs").write_text("5")  # It resets the peak.
        before = megabytes(status.read_text(), "VmHWM")
        took = timed(lambda: work(client, size))
        return took, megabytes(status.read_text(), "VmHWM") - before


def main() -> None:
    print(describe_host())
    for work, size in USUAL.items():
        (short, small), (long, large) = measure(work, size), measure(work, 10 * size)
        print(
            f"{work.__name__:9} {size:5} and ten times: {short:6.0f} and {long:6.0f} ms, "
            f"{long / short:4.1f} times; the server grew {small:4.1f} and {large:4.1f} MB"
        )


if __name__ == "__main__":
    main()
