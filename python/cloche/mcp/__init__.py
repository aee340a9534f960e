"""`cloche mcp`: gives an MCP client one session, over stdio."""

import argparse
import asyncio
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import cloche

EXAMPLES = """\
With CLOCHE_URL set, that server runs the code. The network is off unless you turn it on.

examples:
  cloche mcp
  cloche mcp --memory 2048 --timeout 120 --upload ~/data
  cloche mcp -p polars --allow-domain api.github.com
"""


def _quit(message: object, status: int) -> NoReturn:
    print(f"cloche: {message}", file=sys.stderr)
    sys.exit(status)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _quit(f"{message}; see `cloche mcp --help`", 2)


def _variable(text: str) -> tuple[str, str]:
    name, mark, value = text.partition("=")
    if not mark:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _existing(text: str) -> Path:
    path = Path(text).expanduser()  # A client's configuration passes through no shell.
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{text!r} does not exist")
    return path


def _parse() -> argparse.Namespace:
    parser = _Parser(
        prog="cloche mcp",
        description="Give an MCP client a sandbox, over stdio.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-t", "--timeout", type=float, metavar="SECONDS", help="for a step that sets none (30)")
    add("-m", "--memory", type=int, metavar="MB", help="memory (512)")
    add("--cpus", type=float, metavar="N", help="CPUs (1)")
    add("--disk", type=int, metavar="MB", help="scratch space (1024)")
    add("--image", help="a recipe's path, or one of the server's images")
    add("--idle-timeout", type=float, metavar="SECONDS", help="end an unused sandbox (3600)")
    add("--network", action="store_true", help="allow the public internet")
    add("--allow-domain", action="append", metavar="NAME", help="allow only these names")
    add("-p", "--package", action="append", metavar="SPEC", help="add a package from PyPI")
    many = {"action": "append", "default": []}
    add("-e", "--env", type=_variable, metavar="NAME=VALUE", help="set a variable", **many)  # type: ignore[arg-type]
    add("--upload", type=_existing, metavar="PATH", help="copy a file or folder in", **many)  # type: ignore[arg-type]
    return parser.parse_args()


def main() -> None:
    args = _parse()
    try:
        from ._server import serve
    except ModuleNotFoundError as missing:
        _quit(f"{missing}; in a clone, run `pip install '.[mcp]'` with Python 3.11 or later", 125)
    options = cloche.SessionOptions(
        timeout=args.timeout,
        memory_mb=args.memory,
        cpus=args.cpus,
        disk_mb=args.disk,
        image=args.image,
        idle_timeout=args.idle_timeout,
        env_vars=dict(args.env),
        packages=args.package,
        allow_network=args.network or None,
        allowed_domains=args.allow_domain,
    )
    # The thread that reads stdin cannot be interrupted, and the session ends with this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        client = cloche.AsyncClient(pool=None if os.environ.get("CLOCHE_URL") else 0)
        asyncio.run(serve(client, options, args.upload))
    except cloche.SandboxError as error:
        _quit(error, 2 if isinstance(error, ValueError) else 125)
