"""Watches on a session's folders."""

import asyncio
import errno

import pytest

import cloche as sdk
from harness import HANG_TIMEOUT


def until(watch, kind, path):
    seen = []
    while (kind, path) not in seen:
        events = watch.read(HANG_TIMEOUT)
        assert events, seen
        seen += [(event.kind, event.path) for event in events]
    return seen


def test_changes_are_reported_in_order(deployment):
    with deployment.session(language="shell") as session:
        session.make_folder("w")
        with session.watch("w", recursive=True) as tree, session.watch("w") as top:
            assert tree.read(0) == []
            session.exec("mkdir -p w/a/b; echo 1 > w/a/b/c")
            until(tree, "created", "a/b/c")
            session.exec(r"cd w; mv a z; touch $'q\"\n\xff'")
            odd = 'q"\n\udcff'
            moved = [event for event in until(tree, "created", odd) if event[0] != "modified"]
            assert moved[:2] == [("removed", "a"), ("created", "z")]
            session.exec("echo 2 >> z/b/c")
            until(tree, "modified", "z/b/c")
            assert {path for _, path in until(top, "created", odd)} == {"a", "z", odd}
            with session.watch("w/z") as moved:
                session.exec("mv z y; touch y/late")
                assert list(moved) == []
            session.exec("rm -r ~/w")  # The shell is still in it.
            assert sdk.FileEvent("removed", "y") in list(top)


def test_a_watch_outlasts_a_pause_and_ends_when_closed(session):
    async def follow():
        async with await sdk.AsyncSession(session).watch() as watch:
            session.pause()
            session.command(["touch", "late"])
            async for event in watch:
                return event

    assert asyncio.run(follow()) == sdk.FileEvent("created", "late")
    [command] = session.commands()
    assert (command.argv, command.wait().status) == (["watch", "/home/user"], "signaled")


@pytest.mark.on("quick")
@pytest.mark.parametrize(("path", "code"), [("absent", errno.ENOENT), ("/bin/sh", errno.ENOTDIR)])
def test_only_a_folder_can_be_watched(session, path, code):
    with pytest.raises(sdk.FileError, match="cannot watch") as caught:
        session.watch(path)
    assert caught.value.errno == code
