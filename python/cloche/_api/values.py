"""A tool's values as JSON, with tags for what JSON lacks. See docs/sessions-http.md.

The guest's runner uses this very file, so it imports nothing of the package.
"""

import binascii
import math
from typing import Any

LARGEST_MESSAGE = 16 * 2**20


def pack(value: Any) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(float(value))}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": binascii.b2a_base64(value, newline=False).decode()}
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    if isinstance(value, dict):
        packed = {key: pack(item) for key, item in value.items()}
        return {"$dict": packed} if len(value) == 1 and str(*value).startswith("$") else packed
    if hasattr(type(value), "tolist"):  # numpy's numbers and arrays.
        return pack(value.tolist())
    raise TypeError(
        f"a tool takes and gives JSON values and bytes, not {type(value).__name__}; convert it"
    )


def unpack(value: Any) -> object:
    match value:
        case list():
            return [unpack(item) for item in value]
        case {"$bytes": text} if len(value) == 1:
            return binascii.a2b_base64(text)
        case {"$float": text} if len(value) == 1:
            return float(text)
        case dict():
            plain = value.get("$dict", value) if len(value) == 1 else value
            return {key: unpack(item) for key, item in plain.items()}
    return value
