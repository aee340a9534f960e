"""The recipes that come with Cloche. Like the default image, each is built only once."""

import pytest

from harness import usual_cache


@pytest.fixture
def usual(cloche):
    return cloche.but(cache=usual_cache())


def built(cloche, name):
    assert cloche.start("image", "build", name, stderr=None).wait() == 0
    return "--image", name, "--cold"


def test_shell(usual):
    script = "echo 1 | jq .+1; command -v python3 node || true"
    assert usual.sh(script, *built(usual, "shell")) == "2\n"


@pytest.mark.slow
def test_an_older_python_takes_older_pins(usual):
    pins = "-p", "pandas==2.2.0", "-p", "numpy==1.26.0"
    code = (
        "import numpy, pandas as pd; print(numpy.__version__, pd.__version__, pd.Series([1]).sum())"
    )
    flags = built(usual, "python3.11")
    assert usual.result(code, *flags, *pins)["stdout"] == "1.26.0 2.2.0 1\n"


@pytest.mark.slow
def test_bun(usual):
    code = (
        "const n: number = 2; console.log(typeof Bun, n, process.argv[2]); throw new TypeError('x')"
    )
    result = usual.result(code, *built(usual, "bun"), "--", "a", language="typescript")
    assert (result["stdout"], result["exit_code"]) == ("object 2 a\n", 1)
    assert result["exception"]["name"] == "TypeError"
