"""Turns figures, tables and images into MIME bundles, by Jupyter's conventions."""

import sys
from binascii import b2a_base64
from io import BytesIO
from json import dumps, loads
from typing import Any
from weakref import WeakSet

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

IS_VALUE = "application/vnd.cloche.value"

saved_figures: "WeakSet[Any]" = WeakSet()
just_closed: list[Any] = []
_shown: "WeakSet[Any]" = WeakSet()


def display(*objects: object, raw: bool = False, **ipythons_options: Any) -> object:
    if ipythons_options.get("display_id"):  # The caller wants IPython's handle.
        from IPython.display import display as ipythons_display

        return ipythons_display(*objects, raw=raw, **ipythons_options)
    for item in objects:
        if raw and not isinstance(item, dict):
            raise TypeError(f"with raw=True, display takes dicts, not {type(item).__name__}")
        if raw and isinstance(item, dict):
            send(item)
        elif (bundle := _rich(item)) is not None:
            send(bundle | {"text/plain": repr(item)})
    return None


def display_value(value: object, text: str) -> None:
    bundle = _rich(value) or {}
    if cloche_notes.is_structured:
        bundle[IS_VALUE] = True
    if bundle:
        send({"text/plain": text} | bundle)


def show_figures(but_saved: bool = False) -> None:
    """Shows and closes the open figures, as closing their windows would."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()] if pyplot else []
    try:
        for figure in figures:
            is_blank = not (figure.axes or figure.texts or figure.images or figure.artists)
            if not (is_blank or figure in _shown or (but_saved and figure in saved_figures)):
                display(figure)
    finally:
        if pyplot and figures:
            pyplot.close("all")
        just_closed[:] = figures[-1:]
        _shown.clear()


def bundle_of_figure(figure: Any) -> dict[str, object]:
    png = BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    _shown.add(figure)
    return {"image/png": png.getvalue()}


def _rich(item: object) -> dict[str, object] | None:
    bundle = _formats_of(item)
    if cloche_notes.is_structured and bundle is not None:
        import cloche_data

        return cloche_data.data_behind(item) | bundle
    return bundle


def _formats_of(item: Any) -> dict[str, object] | None:
    """None if the item has displayed itself.

    Methods are looked up on the type, since a proxy may claim to have any.
    """
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(item, figures.Figure):
        return bundle_of_figure(item)
    if hasattr(type(item), "_ipython_display_"):
        _call(item, "_ipython_display_")
        return None
    if ipython := sys.modules.get("cloche_ipython"):  # Libraries may have registered formatters.
        return dict(ipython.shell.display_formatter.format(item, exclude=["text/plain"])[0])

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


def send(bundle: dict[Any, object]) -> None:
    members = []
    for kind, data in bundle.items():
        if isinstance(data, bytes) and str(kind).startswith(("text/", "image/svg")):
            data = data.decode(errors="replace")
        elif isinstance(data, bytes | bytearray):
            data = b2a_base64(data, newline=False).decode()
        # JSON has no NaN, so it becomes null on a second pass.
        text = dumps({str(kind): data}, ensure_ascii=False, default=str, skipkeys=True)
        if not isinstance(data, str):
            text = dumps(loads(text, parse_constant=lambda _: None), ensure_ascii=False)
        members.append(text[1:-1])
    cloche_notes.note_display(("{" + ",".join(members) + "}").encode(errors="replace"))
