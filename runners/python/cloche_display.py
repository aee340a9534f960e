"""Turns figures, tables and images into MIME bundles, by Jupyter's conventions."""

import atexit
import binascii
import functools
import io
import json
import os
import sys
import weakref
from types import ModuleType
from typing import Any

import cloche_notes

METHODS = {
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_svg_": "image/svg+xml",
    "_repr_pdf_": "application/pdf",
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}

_saved: "weakref.WeakSet[Any]" = weakref.WeakSet()
_shown: "weakref.WeakSet[Any]" = weakref.WeakSet()
_just_closed: list[Any] = []


def display(*objects: object, raw: bool = False, **_ipythons_options: object) -> None:
    for item in objects:
        if raw and not isinstance(item, dict):
            raise TypeError(f"with raw=True, display takes dicts, not {type(item).__name__}")
        _send(item if raw and isinstance(item, dict) else _rich(item) | {"text/plain": repr(item)})


def display_if_rich(value: object, text: str) -> None:
    if bundle := _rich(value):
        _send({"text/plain": text} | bundle)


def show_figures(but_saved: bool = False) -> None:
    """Shows and closes the open figures, as closing their windows would."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()] if pyplot else []
    try:
        for figure in figures:
            is_blank = not (figure.axes or figure.texts or figure.images or figure.artists)
            if not (is_blank or figure in _shown or (but_saved and figure in _saved)):
                display(figure)
    finally:
        if pyplot and figures:
            pyplot.close("all")
        _just_closed[:] = figures[-1:]
        _shown.clear()


def adapt(module: ModuleType) -> None:
    if module.__name__ == "matplotlib.pyplot":
        _adapt_pyplot(module)
    elif module.__name__ == "PIL.Image":
        module.Image.show = lambda image, title=None: display(image)
    else:
        vars(module)["display"] = display


def _adapt_pyplot(pyplot: Any) -> None:
    save, save_current = pyplot.Figure.savefig, pyplot.savefig

    @functools.wraps(save)
    def savefig(figure: Any, *args: Any, **options: Any) -> Any:
        _saved.add(figure)
        return save(figure, *args, **options)

    @functools.wraps(save_current)
    def savefig_current(*args: Any, **options: Any) -> Any:
        # Without a screen `show` closes nothing, so programs may count on saving after it.
        if _just_closed and not pyplot.get_fignums():
            return _just_closed[0].savefig(*args, **options)
        return save_current(*args, **options)

    @functools.wraps(pyplot.show)
    def show(*_args: object, **_options: object) -> None:
        if pyplot.get_fignums():
            show_figures()

    pyplot.Figure.savefig, pyplot.savefig, pyplot.show = savefig, savefig_current, show
    pyplot.Figure.show = lambda figure, warn=True: display(figure)
    atexit.register(_show_the_rest, os.getpid())


def _show_the_rest(process: int) -> None:
    """Drawing a saved figure again would only slow a program that knows nothing of displays."""
    if os.getpid() == process:
        show_figures(but_saved=True)


def _rich(item: Any) -> dict[str, object]:
    """Methods are looked up on the type, since a proxy may claim to have any."""
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(item, figures.Figure):
        png = io.BytesIO()
        item.savefig(png, format="png", bbox_inches="tight")
        _shown.add(item)
        return {"image/png": png.getvalue()}

    bundle: dict[str, object] = {}
    if hasattr(type(item), "_repr_mimebundle_"):
        given = _call(item, "_repr_mimebundle_", include=None, exclude=None)
        bundle.update(given if isinstance(given, dict) else {})
    for method, kind in METHODS.items():
        is_spare = kind in bundle or (kind == "image/jpeg" and "image/png" in bundle)
        if hasattr(type(item), method) and not is_spare:
            bundle[kind] = _call(item, method)
    return {kind: data for kind, data in bundle.items() if data is not None}


def _call(item: object, method: str, **options: object) -> object:
    try:
        data = getattr(item, method)(**options)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{type(item).__name__}.{method} failed: {error!r}", file=sys.stderr)
        return None
    return data[0] if isinstance(data, tuple) and len(data) == 2 else data  # The rest is metadata.


def _send(bundle: dict[Any, object]) -> None:
    members = []
    for kind, data in bundle.items():
        if isinstance(data, bytes) and str(kind).startswith(("text/", "image/svg")):
            data = data.decode(errors="replace")
        elif isinstance(data, bytes | bytearray):
            data = binascii.b2a_base64(data, newline=False).decode()
        # JSON has no NaN, so it becomes null on a second pass.
        text = json.dumps({str(kind): data}, ensure_ascii=False, default=str, skipkeys=True)
        if not isinstance(data, str):
            text = json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
        members.append(text[1:-1])
    cloche_notes.note_display(("{" + ",".join(members) + "}").encode(errors="replace"))
