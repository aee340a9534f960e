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


def _secrets(texts: list[str]) -> dict[str, cloche.Secret]:
    """A wrong argument may hold a value, so it is not quoted."""
    secrets: dict[str, cloche.Secret] = {}
    for name, _, hosts in (text.partition("@") for text in texts):
        secret = secrets.setdefault(name, {})
        if hosts and not os.environ.get(name):
            _quit("--secret NAME@HOST needs the variable NAME; set it for this server", 2)
        if hosts:
            secret["value"] = os.environ[name]
            secret["hosts"] = [*secret.get("hosts", []), *hosts.split(",")]
    return secrets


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
    add("--image", help="an image's name, a recipe's path, or docker://NAME")
    add("--root", action="store_true", help="run as root, on a writable system")
    add("--user", help="with --root, run as this user")
    add("--cwd", metavar="FOLDER", help="the working folder")
    add("--commit", metavar="NAME", help="with --root, let the model keep its system as this image")
    add("--idle-timeout", type=float, metavar="SECONDS", help="end an unused sandbox (3600)")
    add("--network", action="store_true", help="allow the public internet")
    add("--allow-domain", action="append", metavar="NAME", help="allow only these names")
    add("--registries", action="store_true", help="let pip, uv, npm and apt fetch packages")
    add("--secret", action="append", metavar="NAME@HOST", help="let the code send $NAME to HOST")
    add("--ports", action="store_true", help="let the model open the sandbox's ports to you")
    add("-p", "--package", action="append", metavar="SPEC", help="add a package from PyPI")
    many = {"action": "append", "default": []}
    add("-e", "--env", type=_variable, metavar="NAME=VALUE", help="set a variable", **many)  # type: ignore[arg-type]
    add("--upload", type=_existing, metavar="PATH", help="copy a file or folder in", **many)  # type: ignore[arg-type]
    args = parser.parse_args()
    if args.commit and not args.root:
        parser.error("--commit needs --root")
    return args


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
        root=args.root or None,
        user=args.user,
        cwd=args.cwd,
        idle_timeout=args.idle_timeout,
        env_vars=dict(args.env),
        packages=args.package,
        allow_network=args.network or None,
        allowed_domains=args.allow_domain,
        allow_registries=args.registries or None,
        secrets=_secrets(args.secret or []) or None,
    )
    # The thread that reads stdin cannot be interrupted, and the session ends with this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        client = cloche.AsyncClient(pool=None if os.environ.get("CLOCHE_URL") else 0)
        asyncio.run(serve(client, options, args.upload, args.commit, args.ports))
    except cloche.SandboxError as error:
        _quit(error, 2 if isinstance(error, ValueError) else 125)
