"""What a runner tells the host about the code. src/wire/messages.h has the form."""

from os import O_APPEND, O_WRONLY, close, fstat, write
from os import open as open_file

LONGEST_TEXT = 16_000
# The host takes less than this. The file lies in memory, which counts as the code's.
MOST_DISPLAY_BYTES = 17 * 2**20

path = "/run/cloche/notes"


def field(text: str) -> bytes:
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2]}\n[...]\n{text[-LONGEST_TEXT // 2 :]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace") + b"\0"


def note(*texts: str) -> None:
    _append(b"".join(map(field, texts)))


def note_exception(error: BaseException, traceback: str) -> None:
    try:
        message = str(error)
    except Exception:
        message = "<exception str() failed>"
    note("exception", type(error).__name__, message, traceback)


def note_display(bundle: bytes) -> None:
    """An empty one tells that there was no room."""
    _append(b"display\0%b\0" % bundle, b"display\0\0")


def _append(notes: bytes, if_full: bytes | None = None) -> None:
    """In one write, so that threads and forked children cannot split it."""
    file = open_file(path, O_WRONLY | O_APPEND)
    try:
        is_full = if_full and fstat(file).st_size + len(notes) > MOST_DISPLAY_BYTES
        write(file, if_full if if_full and is_full else notes)
    finally:
        close(file)
