"""The soak's operations. Each gets a unique marker, and checks that its answer has that marker."""

import os
import random
import time
from contextlib import suppress
from http.client import IncompleteRead

import pytest

import cloche as sdk
from harness import HANG_TIMEOUT
from service import Server, finish

# How often each operation comes, in a thousand.
MIX = {"cell": 330, "run": 170, "transfer": 120, "command": 90, "background": 30, "terminal": 30}
MIX |= {"judge": 30, "secret": 30, "other_key": 20, "new_session": 20, "hang_up": 15}
MIX |= {"timeout": 10, "memory_hog": 10, "flood": 10, "fork_loop": 10}
MIX |= {"kill_a_vmm": 10, "fill_the_disk": 2, "restart": 3}
WITH_SNAPSHOTS_AND_ROOT = {"root": 20, "e2b": 15, "fork": 10, "rollback": 8, "pause": 7}

SHELL = {"language": "shell", "timeout": 200}
ERRORS = sdk.SandboxError, IncompleteRead
# No leading import, or it would earn a snapshot, which the cache is right to keep.
FORK_LOOP = """
n = 0
import os, signal
try:
    for n in range(1000):
        if os.fork() == 0: signal.pause()
except BlockingIOError: print(n, input())
"""


def trusted(result):
    """A result that says that the disk was full, or that its session ended, counts as an error."""
    if result.status == "cancelled":
        raise sdk.SessionEndedError(result.reason)
    if "disk_full" in result.warning_codes:
        raise sdk.SandboxError(" ".join(result.warnings))
    return result


class Workload:
    """One caller, who has a key and a session. `others` are all callers, by their keys."""

    def __init__(self, key, client, others, faults, restarted):
        self.key, self.client, self.others, self.faults = key, client, others, faults
        self.server, self.random = faults.server, random.Random(key)
        self.restarted = restarted  # The Cloche whose server this caller stops and starts.
        self.session = self.kept = self.detached = self.saved = None
        self.known_well = time.monotonic()  # When the session last answered.

    def do(self, name, mark):
        """Tries again after each error that a fault explains, and so always checks an answer."""
        while True:
            try:
                if not self.session:
                    self.new_session(f"first-{mark}")
                return getattr(self, name)(mark)
            except ERRORS as error:
                if not self.faults.excuse(error, self.known_well):
                    raise
            self.faults.wait_for_room()
            self.close_session()

    def exec(self, code, **options):
        return trusted(self.client.exec(code, **{"timeout": 200} | options))

    def close_session(self):
        session, self.session = self.session, None
        self.known_well = time.monotonic()
        if session:
            session.close()

    def new_session(self, mark):
        self.close_session()
        self.session = self.client.session(timeout=200)
        assert trusted(self.session.exec(f"kept = {mark!r}")).ok
        self.kept = mark

    def cell(self, mark):
        began = time.monotonic()
        result = trusted(self.session.exec(f"print(kept); kept = {mark!r}"))
        assert result.stdout == f"{self.kept}\n", result
        self.kept, self.known_well = mark, began

    def run(self, mark):
        language, code = self.random.choice(
            [("shell", "cat; exit 3"), ("python", "print(input(), end=''); raise SystemExit(3)")]
        )
        result = self.exec(code, language=language, stdin=mark, id=mark)
        assert (result.id, result.stdout, result.exit_code) == (mark, mark, 3), result

    def command(self, mark):
        assert trusted(self.session.command(["cat"], stdin=mark)).stdout == mark

    def background(self, mark):
        cat = self.session.command(["cat"], background=True)
        cat.write(mark)
        cat.close_stdin()
        result = trusted(cat.wait())
        assert result.stdout == mark, result

    def terminal(self, mark):
        cat = self.session.terminal(["cat"])
        cat.write(f"{mark}\n")
        cat.close_stdin()
        assert trusted(cat.wait()).stdout == f"{mark}\r\n" * 2

    def transfer(self, mark):
        data = mark.encode() + self.random.randbytes(self.random.randrange(1_000_000))
        self.session.write_file("data", data)
        assert self.session.read_file("data") == data

    def judge(self, mark):
        tests = [{"stdin": mark, "expected": expected} for expected in (mark, "other", mark)]
        judged = self.client.judge("print(input())", tests, id=mark, timeout=200)
        verdicts = [test.verdict for test in judged.tests]
        assert (judged.id, verdicts) == (mark, ["accepted", "wrong_answer", "accepted"]), judged

    def secret(self, mark):
        """The site sends the value back, and only this run's own value is masked."""
        secrets = {"TOKEN": {"value": mark, "hosts": ["allowed.test"]}}
        ask = 'curl -sS -H "X-Api-Key: $TOKEN" https://allowed.test/echo'
        result = self.exec(ask, language="shell", secrets=secrets)
        assert result.stdout == f"<{'*' * len(mark)}>", result

    def root(self, mark):
        result = self.exec("cat >> /etc/mark; id -u; cat /etc/mark", root=True, stdin=mark, **SHELL)
        assert result.stdout == f"0\n{mark}", result

    def e2b(self, mark):
        """It uses no SDK, whose threads would stay in the first network namespace that they saw."""

        def call(method, target, body=None, **headers):
            reply = finish(self.server.send(method, target, body, "", **headers))
            if reply.status >= 400:
                raise sdk.SandboxError(reply.body)
            return reply

        made = call("POST", "/v2/sandboxes", {"timeout": 999}, X_Api_Key=self.key).json
        inside = {"E2b_Sandbox_Id": made["sandboxID"], "X_Access_Token": made["envdAccessToken"]}
        try:
            raw = {"Content_Type": "application/octet-stream"}
            call("POST", "/files?path=mark", mark, **inside, **raw)
            assert call("GET", "/files?path=mark", **inside).body == mark.encode()
            cell = {"code": "open('mark').read()"}
            events = call("POST", "/execute", cell, E2b_Sandbox_Port="49999", **inside).events
            if not events or events[-1]["type"] != "end_of_execution":
                raise sdk.SandboxError(f"the stream was cut short: {events}")
            assert [it["text"] for it in events if it["type"] == "result"] == [mark], events
        finally:
            call("DELETE", f"/sandboxes/{made['sandboxID']}", X_Api_Key=self.key)

    def other_key(self, _mark):
        for session in (it.session for it in self.others.values() if it is not self):
            if session:
                with pytest.raises(sdk.NotFoundError):
                    self.client.attach(session.id)

    def fork(self, mark):
        [copy] = self.session.fork(1)
        with copy:
            assert trusted(copy.exec(f"kept += {mark!r}; kept")).value == repr(self.kept + mark)
        self.cell(mark)

    def rollback(self, mark):
        checkpoint = self.session.checkpoint()
        self.session.exec("del kept")
        self.session.rollback(checkpoint)
        self.session.discard(checkpoint)
        self.cell(mark)

    def pause(self, mark):
        self.session.pause()
        self.cell(mark)

    def restart(self, mark):
        """A server of this caller's own stops, or crashes before or after it has saved."""
        has_snapshots = self.restarted.backend != "container"
        with Server(self.restarted) as server, server.client() as client:
            if not self.detached:
                session, ending = client.session(detached=True, **SHELL), "stop"
                self.detached = session.id
            else:
                session = client.attach(self.detached)
                result = session.exec("echo $kept; cat file")
                variable = self.saved if has_snapshots else ""
                assert result.stdout == f"{variable}\n{self.saved}\n", result
                ending = self.random.choice(["stop", "crash", "save"][: 2 + has_snapshots])
            assert session.exec(f"kept={mark}; echo $kept > file").ok
            if ending == "stop":
                server.process.terminate()
                server.process.wait(HANG_TIMEOUT)
            else:
                if ending == "save":
                    session.pause()
                server.kill()
            self.saved = self.saved if ending == "crash" else mark

    def close_detached(self):
        if self.detached:
            with Server(self.restarted) as server, server.client() as client:
                client.attach(self.detached).close()

    def timeout(self, mark):
        result = self.exec("sleep 999", language="shell", id=mark, timeout=0.2)
        assert (result.id, result.status) == (mark, "timeout"), result

    def memory_hog(self, mark):
        result = self.exec(f"echo {mark}; exec tail /dev/zero", memory_mb=64, **SHELL)
        assert (result.stdout, result.status) == (f"{mark}\n", "out_of_memory"), result

    def fork_loop(self, mark):
        result = self.exec(FORK_LOOP, stdin=mark, max_processes=10)
        assert result.stdout == f"9 {mark}\n", result

    def flood(self, mark):
        result = self.exec(f"yes {mark} | head -n 500000", **SHELL)
        assert result.stdout.startswith(mark), result
        assert result.stdout.endswith(f"{mark}\n")
        assert result.truncated == {"stdout": 500_000 * (len(mark) + 1)}

    def hang_up(self, mark):
        """There is no answer to check. What it might leave behind is counted at the end."""
        target, body = self.random.choice(
            [("/execute", {"code": f"yes {mark}", **SHELL}), ("/v1/sessions?hold=true", {})]
        )
        connection = self.server.send("POST", target, body, self.key, Accept="application/x-ndjson")
        time.sleep(self.random.random() ** 3)
        connection.close()

    def kill_a_vmm(self, _mark):
        self.faults.kill_a_vmm(self.random)

    def fill_the_disk(self, mark):
        def write_and_read():
            time.sleep(0.2)  # The other callers meet the full disk too.
            data = mark.encode() + os.urandom(4_000_000)
            with suppress(*ERRORS):
                self.session.write_file("large", data)
                assert self.session.read_file("large") == data

        self.faults.fill_the_disk(write_and_read)
        self.new_session(mark)
