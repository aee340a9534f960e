"""Does a program's leading imports before there is a program, so that a snapshot can hold them.

It objects to any import that a program could tell from one of its own. Like the runner, it loads
only modules that are built in.
"""

import _thread
import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

ORDER = "/run/cloche/imports"
# What these draw or note as they load is made new by `renew`, or is never seen.
FAMILIAR = frozenset("PIL dateutil matplotlib numpy pandas requests scipy sympy urllib3".split())  # noqa: SIM905
# What tells the date or draws: native functions, and parts of the names of methods and modules.
CHANGING = frozenset(
    """asctime clock_gettime clock_gettime_ns ctime getrandom gmtime localtime strftime time time_ns
    urandom""".split()  # noqa: SIM905
)
DATE_METHODS = (".now", ".today", ".utcnow")
GENERATORS = ("Random.", "RandomState.", "Generator.")
GENERATOR_MODULES = ("numpy.random.", "random.", "secrets.")
CALLABLES = {"function", "method", "type", "cython_function_or_method"}

# What most programs do with a library. It fills caches and loads the parts that come on first use.
EXERCISES = {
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


class ImportsAhead:
    def __init__(self) -> None:
        del sys.modules[__name__], sys.modules["gc"]
        self.may_skip_shutdown = False
        self._sought: set[str] = set()
        self._renewals: list[Callable[[], object]] = []
        self._objection = ""

    def obey(self) -> bytes:
        """Carries out the agent's order, and returns the answer."""
        with open(ORDER, "rb") as file:
            trust, _, code = file.read().decode().partition("\n")
        is_first = not self._sought
        try:
            self._import(code, trust == "trusted")
        except BaseException as error:
            self._objection = f"they raise {type(error).__name__}"
        if _thread._count():
            self._objection = "they start a thread"
        sys.stdout.flush()
        sys.stderr.flush()
        if self._objection:
            return f"-{self._objection}\n".encode()
        if is_first:
            self._renewals = find_renewals()
        else:
            self.renew()  # As a rehearsal.
        # Fortran holds output back until the process exits.
        self.may_skip_shutdown = trust == "trusted" and "scipy" not in sys.modules
        return f"+ {' '.join(self._sought)}\n".encode()

    def renew(self) -> None:
        """To be called just before the program. It makes this copy differ from the others."""
        for renewal in self._renewals:
            renewal()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None and name.isidentifier():
            self._sought.add(name)

    def _import(self, code: str, is_trusted: bool) -> None:
        sys.meta_path.insert(0, self)
        try:
            if is_trusted:
                exec(code, {"__name__": "__main__"})  # That name decides which warnings are shown.
                for name, exercise in EXERCISES.items():
                    if name in sys.modules:
                        exec(exercise, {name: sys.modules[name]})
            else:
                self._watch(code)
        finally:
            sys.meta_path.remove(self)

    def _watch(self, code: str) -> None:
        if sys.version_info < (3, 12):
            self._objection = "packages can be watched only from Python 3.12 on"
            return
        monitoring, tool = sys.monitoring, 4
        monitoring.use_tool_id(tool, "cloche")
        monitoring.register_callback(tool, monitoring.events.CALL, self._on_call)
        monitoring.set_events(tool, monitoring.events.CALL)
        try:
            exec(code, {"__name__": "__main__"})
        finally:
            monitoring.set_events(tool, 0)
            monitoring.register_callback(tool, monitoring.events.CALL, None)
            monitoring.free_tool_id(tool)

    def _on_call(self, code: "CodeType", offset: int, callee: object, argument: object) -> object:
        if not is_changing(callee):
            return vars(sys)["monitoring"].DISABLE  # For this place, which keeps it cheap.
        package = importer_of(sys._getframe(1)).partition(".")[0]
        if package not in FAMILIAR and package not in sys.stdlib_module_names:
            self._objection = f"{package} reads the clock or draws random numbers as it loads"
        return None


def is_changing(callee: "Any") -> bool:
    kind = type(callee).__name__
    if kind in ("builtin_function_or_method", "method_descriptor"):
        name: str = callee.__qualname__
        return name in CHANGING or name.startswith(GENERATORS) or name.endswith(DATE_METHODS)
    return kind in CALLABLES and f"{getattr(callee, '__module__', '')}.".startswith(
        GENERATOR_MODULES
    )


def importer_of(frame: "FrameType | None") -> str:
    """The module whose loading has led to this frame."""
    while frame and not (frame.f_code.co_name == "<module>" and "__spec__" in frame.f_globals):
        frame = frame.f_back
    return str(frame.f_globals["__name__"]) if frame else "a package"


def find_renewals() -> "list[Callable[[], object]]":
    """Nothing that has been imported has set a seed, so every generator is due a new one."""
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
