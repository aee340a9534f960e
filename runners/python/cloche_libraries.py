"""Makes libraries show their charts and tables as they do in a notebook."""

import atexit
import sys
from collections.abc import Callable
from functools import wraps
from os import getpid
from os.path import exists
from typing import Any

JUPYTERS_COLUMNS = 20
CJK_FONT = "/usr/share/fonts/truetype/wqy/wqy-microhei.ttc"


def adapt(module: Any) -> None:
    """cloche_hooks calls this when the module has just been imported."""
    match module.__name__:
        case "matplotlib.pyplot":
            _adapt_pyplot(module)
            _add_fallback_font(sys.modules["matplotlib.font_manager"].FontManager)
        case "PIL.Image":
            module.Image.show = lambda image, title=None: _display(image)
            if "cloche_session" in sys.modules:
                _show_saved_images(module.Image)
        case "pandas" if hasattr(module, "set_option"):
            module.set_option("display.max_columns", JUPYTERS_COLUMNS)
        case "plotly.io._renderers":
            _adapt_plotly(module.renderers, module.ExternalRenderer)
        case "tqdm.notebook":  # Its bars are widgets, which need a notebook's front end.
            plain = sys.modules["tqdm.std"]
            module.tqdm = module.tqdm_notebook = plain.tqdm
            module.trange = module.tnrange = plain.trange
        case "IPython.core.display_functions":
            for name in ("display", "publish_display_data", "clear_output"):
                setattr(module, name, _with_a_shell(getattr(module, name)))
        case "IPython.core.display":  # Much code takes these from here, where they were until 9.0.
            for name in ("display", "clear_output", "update_display"):
                if functions := sys.modules.get("IPython.core.display_functions"):
                    setattr(module, name, getattr(functions, name))


def _display(item: object, raw: bool = False) -> None:
    import cloche_display

    cloche_display.display(item, raw=raw)


def _with_a_shell(function: Callable[..., object]) -> Callable[..., object]:
    """Without a shell, IPython's display functions only print."""

    @wraps(function)
    def call(*args: object, **options: object) -> object:
        if not sys.modules["IPython"].get_ipython():
            import cloche_ipython  # noqa: F401
        return function(*args, **options)

    return call


def _show_saved_images(image_class: Any) -> None:
    """With structured output, as on E2B. What a library saves for the cell is not shown."""
    import cloche_notes

    save = image_class.save

    @wraps(save)
    def save_and_show(image: object, fp: object, *args: object, **options: object) -> None:
        save(image, fp, *args, **options)
        is_by_cell = sys._getframe(1).f_globals.get("__name__") == "__main__"
        if cloche_notes.is_structured and is_by_cell and isinstance(fp, str):
            _display(image)

    image_class.save = save_and_show


def _adapt_plotly(renderers: Any, base: Any) -> None:
    class Renderer(base):  # type: ignore[misc]
        def render(self, figure: dict[str, Any]) -> None:
            from json import loads

            from plotly.io import to_html, to_json

            title = figure.get("layout", {}).get("title", {}).get("text", "")
            kinds = ", ".join(sorted({trace.get("type", "scatter") for trace in figure["data"]}))
            page = to_html(figure, validate=False, full_html=False, include_plotlyjs="cdn")
            bundle = {
                "application/vnd.plotly.v1+json": loads(to_json(figure, validate=False)),
                "text/html": page,
                "text/plain": f"<Plotly figure {title!r}: {kinds}>",
            }
            _display(bundle, raw=True)

    # The others need a browser, or a notebook's front end.
    for name in renderers.keys() - {"png", "jpeg", "jpg", "svg", "pdf", "json"}:
        renderers[name] = Renderer()
    renderers.default = "plotly_mimetype"


def _add_fallback_font(manager: Any) -> None:
    """Themes, such as seaborn's, replace the image's list of fonts with one that lacks CJK."""
    find = getattr(manager, "_find_fonts_by_props", None)
    if not (find and exists(CJK_FONT)):
        return

    @wraps(find)
    def find_with_fallback(
        self: object, prop: object, fontext: str = "ttf", *args: Any, **options: Any
    ) -> Any:
        paths = find(self, prop, fontext, *args, **options)
        return paths if fontext != "ttf" or CJK_FONT in paths else [*paths, CJK_FONT]

    manager._find_fonts_by_props = find_with_fallback


def _adapt_pyplot(pyplot: Any) -> None:
    import cloche_display

    save, save_current = pyplot.Figure.savefig, pyplot.savefig

    @wraps(save)
    def savefig(figure: Any, *args: Any, **options: Any) -> Any:
        cloche_display.saved_figures.add(figure)
        return save(figure, *args, **options)

    @wraps(save_current)
    def savefig_current(*args: Any, **options: Any) -> Any:
        # Without a screen `show` closes nothing, so programs may count on saving after it.
        if cloche_display.just_closed and not pyplot.get_fignums():
            return cloche_display.just_closed[0].savefig(*args, **options)
        return save_current(*args, **options)

    @wraps(pyplot.show)
    def show(*_args: object, **_options: object) -> None:
        if pyplot.get_fignums():
            cloche_display.show_figures()

    def show_the_rest(process: int) -> None:
        """Saved figures are skipped, as drawing them again is slow."""
        if getpid() == process:
            cloche_display.show_figures(but_saved=True)

    pyplot.Figure.savefig, pyplot.savefig, pyplot.show = savefig, savefig_current, show
    pyplot.Figure.show = lambda figure, warn=True: _display(figure)
    atexit.register(show_the_rest, getpid())
