"""Background commands can be listed, and read by several clients."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cloche as sdk
from harness import eventually


def read_to_the_end(command):
    pieces = [command.read()]
    while not pieces[-1].ended:
        pieces.append(command.read())
    assert not any(piece.truncated for piece in pieces)
    return b"".join(piece.stdout_bytes for piece in pieces)


def test_another_client_lists_a_command_and_goes_on_from_a_position(server, session):
    cat = session.command(["cat"], background=True)
    cat.write("one ")
    position = cat.read().position
    cat.write("two")
    cat.close_stdin()
    cat.wait()
    with server.client() as other:
        [found] = other.attach(session.id).commands()
        assert (found.number, found.argv) == (cat.number, ["cat"])
        assert found.read().stdout == "one two"
        assert (found.read(since=position).stdout, found.read().stdout) == ("two", "")
        with pytest.raises(sdk.InvalidRequestError, match="past the command's output"):
            found.read(since=(99, 0))
    assert cat.read().stdout == "two"


def test_readers_that_keep_reading_each_get_all_of_a_flood(session):
    flood = session.command(["sh", "-c", "read go; seq 900000"], background=True)
    readers = [session.commands()[0] for _ in range(2)]
    assert [reader.read(0).stdout for reader in readers] == ["", ""]
    flood.write("\n")
    with ThreadPoolExecutor() as threads:
        outputs = list(threads.map(read_to_the_end, readers))
    assert outputs == ["".join(f"{n + 1}\n" for n in range(900_000)).encode()] * 2
    late = session.commands()[0].read()
    assert (late.truncated, late.stdout[-7:]) == ({"stdout": len(outputs[0])}, "900000\n")


def test_a_session_is_idle_only_once_its_command_has_ended(remote):
    session = remote.session(idle_timeout=2, language="shell")
    command = session.command(["sleep", "99"], background=True)
    time.sleep(3)
    command.kill()
    eventually(lambda: session.id not in [info.id for info in remote.sessions()], 0.2)
