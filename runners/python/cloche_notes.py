"""What a runner tells the host about the code. src/wire/messages.h has the form."""

from os import O_APPEND, O_WRONLY, close, fstat, write
from os import open as open_file

LONGEST_TEXT = 16_000
# The host takes less than this. The file lies in memory, which counts as the code's.
MOST_DISPLAY_BYTES = 17 * 2**20

path = "/run/cloche/notes"
is_structured = False  # The cell's `structured_output`.


def field(text: str) -> bytes:
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2]}\n[...]\n{text[-LONGEST_TEXT // 2 :]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace") + b"\0"


def note(*texts: str) -> None:
    _append(b"".join(map(field, texts)))


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def note_exception(error: BaseException, traceback: str) -> None:
    note("exception", type(error).__name__, message_of(error), traceback)


def note_display(bundle: bytes) -> None:
    """If there is no room for the display, an empty one tells the host so."""
    _append(b"display\0%b\0" % bundle, b"display\0\0")


def _append(notes: bytes, if_full: bytes | None = None) -> None:
    """Uses one write, so that notes of threads and forked children cannot interleave."""
    file = open_file(path, O_WRONLY | O_APPEND)
    try:
        is_full = if_full and fstat(file).st_size + len(notes) > MOST_DISPLAY_BYTES
        write(file, if_full if if_full and is_full else notes)
    finally:
        close(file)
