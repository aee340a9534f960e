"""The programs that are timed, and what each must print."""

from typing import NamedTuple


class Workload(NamedTuple):
    language: str
    code: str
    prints: str


SHORT = {
    "print(1)": Workload("python", "print(1)", "1"),
    "pandas": Workload(
        "python", "import pandas as pd\nprint(pd.Series(range(99)).describe()['mean'])", "49.0"
    ),
    "plot": Workload(
        "python",
        "import io\nimport matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\n"
        "plt.savefig(png := io.BytesIO())\nprint(png.getvalue()[1:4].decode())",
        "PNG",
    ),
    "JavaScript": Workload("javascript", "console.log(1)", "1"),
    "shell": Workload("shell", "echo 1", "1"),
}

NUMPY = """
import numpy as np
generator = np.random.default_rng(0)
matrix = generator.random((1000, 1000))
for _ in range(3):
    product = matrix @ matrix
print(round(product.mean()), np.sort(generator.random(2_000_000))[1_000_000].round(1))
"""
PANDAS = """
import numpy as np
import pandas as pd
numbers = np.arange(1_000_000)
table = pd.DataFrame({"key": numbers * 7919 % 1000, "value": numbers % 97})
totals = table.groupby("key")["value"].sum().rename("total")
print(len(table.merge(totals, on="key").sort_values(["total", "value"])))
"""
COMPILE = """
cat > count.cpp <<'END'
#include <algorithm>
#include <iostream>
#include <map>
#include <vector>
int main() {
  std::vector<int> numbers = {3, 1, 2, 3};
  std::sort(numbers.begin(), numbers.end());
  std::map<int, int> counts;
  for (int number : numbers) ++counts[number];
  std::cout << counts[3];
}
END
g++ -O2 count.cpp -o count && ./count
"""
PYTEST = """
cat > test_many.py <<'END'
import pytest

@pytest.mark.parametrize("number", range(200))
def test_text(number):
    assert int(str(number)) == number
END
pytest -q | grep -o '[0-9]* passed'
"""
NODE_LOOP = "let sum = 0;\nfor (let n = 0; n < 2e8; n++) sum += n % 7;\nconsole.log(sum);"

# Work that takes a few tenths of a second or more on the host itself.
HEAVY = {
    "Python loop": Workload("python", "print(sum(n * n % 7 for n in range(3_000_000)))", "5999999"),
    "numpy": Workload("python", NUMPY, "250 0.5"),
    "pandas, 1M rows": Workload("python", PANDAS, "1000000"),
    "g++": Workload("shell", COMPILE, "2"),
    "pytest": Workload("shell", PYTEST, "200 passed"),
    "Node loop": Workload("javascript", NODE_LOOP, "599999994"),
}
