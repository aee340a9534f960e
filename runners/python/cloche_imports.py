"""Does a program's leading imports before there is a program, so that a snapshot can hold them.

It rejects an import if the program could tell that it was done early. Like the runner, it loads
only modules that are built in.
"""

import _thread
import builtins
import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

REQUEST = "/run/cloche/imports"
# The random numbers and times that these take as they load are reset by `renew`, or never seen.
KNOWN_SAFE = frozenset(
    """IPython PIL dateutil joblib matplotlib numpy pandas requests scipy sklearn sympy
    urllib3""".split()  # noqa: SIM905
)
# Calls that read the clock or draw random numbers, by the name of the function, class or module.
NONDETERMINISTIC = frozenset(
    """asctime clock_gettime clock_gettime_ns ctime getrandom gmtime localtime strftime time time_ns
    urandom""".split()  # noqa: SIM905
)
DATE_METHODS = (".now", ".today", ".utcnow")
GENERATORS = ("Random.", "RandomState.", "Generator.")
GENERATOR_MODULES = ("numpy.random.", "random.", "secrets.")
CALLABLES = {"function", "method", "type", "cython_function_or_method"}

# Typical uses of each library, which fill its caches and load its lazy parts.
WARM_UPS = {
    "numpy": "str(numpy.arange(9.0).reshape(3, 3) @ numpy.ones(3)), repr(numpy.arange(9).mean())",
    "pandas": """
table = pandas.DataFrame({"n": range(4), "x": [0.5, 1, None, 2], "s": list("abab")})
str(table), str(table.describe()), str(table.groupby("s")["x"].sum()), table[table.n > 1].head()
str(pandas.read_csv(__import__("io").StringIO(table.to_csv())).sort_values("x"))
str(pandas.Series(range(99)).describe()["mean"])
""",
    "matplotlib.pyplot": """
from matplotlib.figure import Figure
figure = Figure()
figure.add_subplot(title="A title").plot([0, 1])
figure.savefig(__import__("io").BytesIO())
""",
}


class Preloader:
    def __init__(self) -> None:
        del sys.modules[__name__], sys.modules["gc"]
        self.may_skip_shutdown = False
        self._top_level_names: set[str] = set()
        self._renewals: list[Callable[[], object]] = []
        self._rejection = ""

    def preload(self) -> bytes:
        """Does the imports that the agent has asked for, and returns the reply."""
        with open(REQUEST, "rb") as file:
            trust, _, code = file.read().decode().partition("\n")
        is_first = not self._top_level_names
        try:
            self._import(code, trust == "trusted")
        except BaseException as error:
            self._rejection = f"they raise {type(error).__name__}"
        if _thread._count():
            self._rejection = "they start a thread"
        sys.stdout.flush()
        sys.stderr.flush()
        if self._rejection:
            return f"-{self._rejection}\n".encode()
        if is_first:
            self._renewals = find_renewals()
        else:
            self.renew()  # As a warm-up.
        # Fortran holds output back until the process exits.
        self.may_skip_shutdown = trust == "trusted" and "scipy" not in sys.modules
        return f"+ {' '.join(self._top_level_names)}\n".encode()

    def renew(self) -> None:
        """To be called just before the program. It makes this clone differ from the others."""
        for renewal in self._renewals:
            renewal()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None and name.isidentifier():
            self._top_level_names.add(name)

    def _import(self, code: str, is_trusted: bool) -> None:
        sys.meta_path.insert(0, self)
        try:
            if is_trusted:
                run(code)
                for name, warm_up in WARM_UPS.items():
                    if name in sys.modules:
                        run(warm_up, **{name: sys.modules[name]})
            else:
                self._watch(code)
        finally:
            sys.meta_path.remove(self)

    def _watch(self, code: str) -> None:
        if sys.version_info < (3, 12):
            self._rejection = "packages can be watched only from Python 3.12 on"
            return
        monitoring, tool = sys.monitoring, 4
        monitoring.use_tool_id(tool, "cloche")
        monitoring.register_callback(tool, monitoring.events.CALL, self._on_call)
        monitoring.set_events(tool, monitoring.events.CALL)
        try:
            run(code)
        finally:
            monitoring.set_events(tool, 0)
            monitoring.register_callback(tool, monitoring.events.CALL, None)
            monitoring.free_tool_id(tool)

    def _on_call(self, code: "CodeType", offset: int, callee: object, argument: object) -> object:
        if not is_nondeterministic(callee):
            return vars(sys)["monitoring"].DISABLE  # Stops watching this call site, for speed.
        package = importer_of(sys._getframe(1)).partition(".")[0]
        if package not in KNOWN_SAFE and package not in sys.stdlib_module_names:
            self._rejection = f"{package} reads the clock or draws random numbers as it loads"
        return None


def run(code: str, **names: object) -> None:
    """As the program would. Its name decides which warnings are shown."""
    exec(code, {"__name__": "__main__", "__builtins__": builtins, **names})


def is_nondeterministic(callee: "Any") -> bool:
    kind = type(callee).__name__
    if kind in ("builtin_function_or_method", "method_descriptor"):
        name: str = callee.__qualname__
        return (
            name in NONDETERMINISTIC or name.startswith(GENERATORS) or name.endswith(DATE_METHODS)
        )
    return kind in CALLABLES and f"{getattr(callee, '__module__', '')}.".startswith(
        GENERATOR_MODULES
    )


def importer_of(frame: "FrameType | None") -> str:
    """The module whose loading has led to this frame."""
    while frame and not (frame.f_code.co_name == "<module>" and "__spec__" in frame.f_globals):
        frame = frame.f_back
    return str(frame.f_globals["__name__"]) if frame else "a package"


def find_renewals() -> "list[Callable[[], object]]":
    """Nothing that has been imported has set a seed, so every generator may be reseeded."""
    modules, renewals = sys.modules, []
    if random := modules.get("random"):
        renewals += [item.seed for item in gc.get_objects() if type(item) is random.Random]
    if numpy_random := modules.get("numpy.random"):
        renewals.append(numpy_random.seed)
    if ssl := modules.get("_ssl"):
        renewals.append(lambda: ssl.RAND_add(os.urandom(32), 32))
    if process := modules.get("multiprocessing.process"):
        renewals.append(lambda: setattr(process.current_process(), "authkey", os.urandom(32)))
    if logging := modules.get("logging"):
        now = time.time_ns if type(logging._startTime) is int else time.time
        renewals.append(lambda: setattr(logging, "_startTime", now()))
    return renewals
