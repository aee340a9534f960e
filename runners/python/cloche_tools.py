"""Functions that run on the host. docs/sessions-http.md describes a call and its answer."""

import builtins
from _socket import AF_UNIX, SOCK_STREAM, socket
from collections.abc import Callable
from typing import Any

from cloche_values import LARGEST_MESSAGE, pack, unpack

SOCKET = "/run/cloche/session/calls"


def define(name: str, signature: str, description: str) -> Callable[..., object]:
    def tool(*args: object, **kwargs: object) -> object:
        return _call(name, args, kwargs)

    tool.__name__ = tool.__qualname__ = name
    tool.__module__ = "__main__"
    tool.__doc__ = description or None
    # `inspect` and `help` take the signature from here. Its types may not exist in the guest.
    for preamble in ("", "from __future__ import annotations\n"):
        scope: dict[str, Any] = {}
        try:
            exec(f"{preamble}def {name}{signature}: ...", scope)
        except Exception:
            continue
        vars(tool)["__wrapped__"] = scope[name]
        break
    return tool


def _call(name: str, args: object, kwargs: object) -> object:
    import json

    arguments = json.dumps({"args": pack(args), "kwargs": pack(kwargs)})
    if len(arguments) > LARGEST_MESSAGE:
        raise ValueError(f"the arguments of {name} pass 16 MiB as JSON; put the data in a file")
    line = socket(AF_UNIX, SOCK_STREAM)
    try:
        line.settimeout(None)
        line.connect(SOCKET)
        line.sendall(f"{name}\n{arguments}\n".encode())
        text = b"".join(iter(lambda: line.recv(65536), b""))
    finally:
        line.close()
    answer = json.loads(text or b"{}")
    if "value" in answer:
        return unpack(answer["value"])
    raise _exception(**answer.get("error", {"message": f"{name} gave no answer"})) from None


_kinds: dict[tuple[str, str], type[Exception]] = {}


def _exception(name: str = "RuntimeError", message: str = "", base: str = "") -> Exception:
    """It has the host's name for it, and the nearest built-in class as its base."""
    parent = vars(builtins).get(base or name)
    if not (isinstance(parent, type) and issubclass(parent, Exception)):
        parent = Exception
    # These do not take, or do not repeat, just a message.
    is_odd = issubclass(parent, (KeyError, UnicodeError, SyntaxError)) or "Group" in parent.__name__
    if parent.__name__ == name and not is_odd:
        return parent(message)
    members = {"__module__": "builtins", "__str__": Exception.__str__}
    members |= {"__init__": Exception.__init__}
    parent = Exception if "Group" in parent.__name__ else parent
    return _kinds.setdefault((name, base), type(name, (parent,), members))(message)
