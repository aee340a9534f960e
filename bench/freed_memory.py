"""Measure how much of what a session frees goes back to the host, and the size of its checkpoint.

Run it as `./dev python bench/freed_memory.py`, with CLOCHE_BACKEND set for another backend.
"""

import time

import cloche
from host import describe_host, held_by_children

MEGABYTES = 400
REST_SECONDS = 30


def run(session: cloche.Session, code: str) -> None:
    if not (result := session.exec(code)).ok:
        raise SystemExit(f"a cell went wrong: {result}")


def checkpoint_mb(session: cloche.Session) -> int:
    checkpoint = session.checkpoint()
    session.discard(checkpoint)
    return checkpoint.size >> 20


def main() -> None:
    print(describe_host())
    # A checkpoint reads all of a VM's memory, which maps its snapshot's empty pages.
    with cloche.Client(pool=0) as client, client.session(timeout=300) as session:
        run(session, "import os")
        fresh_checkpoint = checkpoint_mb(session)
    with cloche.Client(pool=0) as client, client.session(timeout=300) as session:
        run(session, "import os")
        fresh = held_by_children()
        run(session, f"data = os.urandom(1 << 20) * {MEGABYTES}")
        full = held_by_children()
        run(session, "open('file', 'wb').write(data); os.sync(); os.remove('file'); del data")
        time.sleep(REST_SECONDS)
        rested = held_by_children()
        checkpoint = checkpoint_mb(session)
    print(f"the host holds {fresh:.0f} MB at first, and {full:.0f} MB with {MEGABYTES} MB of data")
    returned = (full - rested) / (full - fresh)
    print(f"{REST_SECONDS} s after it is freed: {rested:.0f} MB, so {returned:.0%} has returned")
    ratio = checkpoint / fresh_checkpoint
    print(f"a checkpoint takes {checkpoint} MB, and {fresh_checkpoint} MB at first: {ratio:.2f}")


if __name__ == "__main__":
    main()
