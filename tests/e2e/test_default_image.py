"""The default image has what models reach for, ready to use."""

import pytest

from each_backend import EVERY_BACKEND

pytestmark = pytest.mark.on(*EVERY_BACKEND)


@pytest.fixture
def run(remote):
    def run(code, language="shell"):
        result = remote.exec(code, language=language, timeout=900)
        assert (result.exit_code, result.stderr) == (0, ""), result.to_text()
        return result

    return run


ANALYSIS = """
pass  # So that the test makes no snapshot of these imports.
import pandas as pd
table = pd.DataFrame({"x": [1, 2, 3], "y": [2.5, 4.5, 6.5]})
for kind in "excel", "parquet", "html", "xml":
    name = "t." + kind.replace("excel", "xlsx")
    getattr(table, f"to_{kind}")(name, index=False)
    back = getattr(pd, f"read_{kind}")(name)
    assert (back[0] if kind == "html" else back).equals(table), kind
assert "|   x |" in table.to_markdown() and "tabular" in table.to_latex()

import seaborn, sklearn.linear_model, statsmodels.formula.api
import networkx, bs4, yaml, docx, pptx, pypdf
from reportlab.pdfgen.canvas import Canvas
seaborn.set_theme()
seaborn.lineplot(table, x="x", y="y").set_title("東京").figure.savefig("t.svg")
import matplotlib.pyplot as plt; plt.savefig("t.pdf"); plt.show()
print(sklearn.linear_model.LinearRegression().fit(table[["x"]], table.y).coef_.round())
print(round(statsmodels.formula.api.ols("y ~ x", table).fit().params["x"]))
print(networkx.shortest_path(networkx.path_graph(3), 0, 2), yaml.safe_load("a: 1"))
print(bs4.BeautifulSoup("<p>soup", "lxml").text)
docx.Document().save("t.docx"), pptx.Presentation().save("t.pptx")
page = Canvas("t.pdf"); page.drawString(9, 9, "words"); page.save()
print(pypdf.PdfReader("t.pdf").pages[0].extract_text().strip())
"""


def test_an_analysts_libraries_work_in_the_default_memory_and_build_no_cache(run):
    result = run(ANALYSIS, "python")
    assert (result.stdout, len(result.images)) == ("[2.]\n2\n[0, 1, 2] {'a': 1}\nsoup\nwords\n", 1)
    assert [file.path for file in result.changed_files if not file.path.startswith("t.")] == []


def test_the_usual_tools_work(run):
    result = run("""set -e
        for name in patch wget rg tree less gawk bzip2 xxd ss mount rsync lsof nc pdftotext; do
          command -v $name > /dev/null || echo "no $name"
        done
        sqlite3 :memory: 'select 6 * 7'
        tput bold | xxd -p
        python3 -c 'from locale import *; setlocale(LC_ALL, "en_US.UTF-8"); print(f"{1234:n}")'
        LC_ALL=de_DE.UTF-8 date -d 2020-03-01 +%B
        cd /workspace; git init -q; touch a; git add a; git commit -qm first
        git log --format=%s""")
    assert result.stdout == "42\n1b5b316d\n1,234\nMärz\nfirst\n"


def test_local_projects_install_with_no_network(run):
    result = run(r"""set -e
        mkdir js py; cd js
        echo '{"name": "js", "version": "1.0.0", "bin": {"from-npm": "a.js"}}' > package.json
        printf '#!/usr/bin/env node\nconsole.log("js")' > a.js
        npm install -g . > /dev/null
        cd ../py
        echo 'def main(): print("py")' > tool.py
        echo 'project = {name = "tool", version = "1", scripts = {from-pip = "tool:main"}}
          build-system = {requires = ["hatchling"], build-backend = "hatchling.build"}
          tool.hatch.build.include = ["tool.py"]' > pyproject.toml
        pip install -qe .
        cd /; from-npm; bash -lc from-pip""")
    assert result.stdout == "js\npy\n"
    assert (".npm" in result.to_text(), ".local" in result.to_text()) == (False, False)


@pytest.mark.parametrize("command", ["npm install left-pad", "uv pip install --target x humanize"])
def test_with_no_network_the_result_says_how_to_get_packages(remote, command):
    result = remote.exec(command, language="shell", timeout=60)
    assert (result.status, result.warning_codes) == ("exited", ["install_needs_network"])


def test_a_session_describes_its_sandbox(session):
    text = session.describe()
    for words in "Python 3.13", "Node.js 20", "scikit-learn", "git", "/mnt/data", "no network":
        assert words in text
    assert ("polars" in text, len(text) < 1000, session.history) == (False, True, [])
