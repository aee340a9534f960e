"""The faults that the soak causes, and which errors they excuse. None excuses a wrong answer."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

from harness import filled, vmms_of

SLACK = 2  # In seconds. A sandbox can be given out before the server has seen that it is dead.


class Faults:
    def __init__(self, server, cloche):
        self.server, self.cloche = server, cloche
        self.counts = Counter()
        self.kills = []  # The times of those that have not yet excused an error.
        self.full_until = 0
        self.lock, self.filling = threading.Lock(), threading.Lock()

    def kill_a_vmm(self, random):
        if not (vmms := vmms_of(self.server.pid)):
            return
        with self.lock, suppress(ProcessLookupError):
            os.kill(random.choice(vmms), signal.SIGKILL)
            self.kills.append(time.monotonic())
            self.counts["VMMs killed"] += 1

    def fill_the_disk(self, meanwhile):
        with self.filling:
            self.full_until = float("inf")
            try:
                with filled(self.cloche, leaving_mb=1):
                    self.counts["full disks"] += 1
                    meanwhile()
            finally:
                self.full_until = time.monotonic()

    def wait_for_room(self):
        with self.filling:
            return

    def excuse(self, error, since):
        """Whether a fault since that time explains the error. One kill explains only one."""
        with self.lock:
            names_disk = any(words in str(error) for words in ("disk", "No space left"))
            if names_disk and self.full_until > since - SLACK:
                self.counts["errors from a full disk"] += 1
                return True
            kill = next((it for it in self.kills if it > since - SLACK), None)
            if kill:
                self.kills.remove(kill)
                self.counts["errors from a kill"] += 1
            return bool(kill)
