"""Time the reading of a project of 5,000 modules, all reached, alone and beside a data set of 100,000 files.

    ./dev run python benchmarks/project.py

The peer is ruff's import graph of the same folder. Each time includes the start of the program.
"""

from __future__ import annotations

import random
import sys
import tempfile
from pathlib import Path

from harness import cost_of, median, print_costs

RUNS, PACKAGES, MODULES = 5, 100, 49
FUNCTION = (
    "def f{0}(x):\n    '''Scale it.'''\n    y = np.asarray(x) * {0}\n    return torch.as_tensor(y)\n\n\n"
)
READ = "from conda_gpuenv.project.loading import *; load_spec({!r}, ReadOptions(adapt=True))"


def _write_project(root: Path) -> None:
    pick, body = random.Random(1).randrange, "".join(map(FUNCTION.format, range(90)))
    for number in range(PACKAGES):
        (folder := root / "lab" / f"p{number}").mkdir(parents=True)
        (folder / "__init__.py").write_text("".join(f"from . import m{m}\n" for m in range(MODULES)))
        for module in range(MODULES):
            own = "".join(f"from lab.p{pick(PACKAGES)}.m{pick(MODULES)} import f0\n" for _ in range(5))
            (folder / f"m{module}.py").write_text(f"import os\nimport numpy as np\nimport torch\n{own}{body}")
    (root / "lab" / "__init__.py").write_text("".join(f"from . import p{n}\n" for n in range(PACKAGES)))
    (root / "train.py").write_text("import lab\n")
    (root / "requirements.txt").write_text("torch\n")


def _write_data(root: Path) -> None:
    for number in range(1000):
        (folder := root / "data" / f"class{number}").mkdir(parents=True)
        for image in range(100):
            (folder / f"{image}.jpg").touch()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        alone, beside = Path(scratch, "alone"), Path(scratch, "beside")
        _write_project(alone)
        _write_project(beside)
        _write_data(beside)
        commands = {
            "ours": [sys.executable, "-c", READ.format(str(alone))],
            "ours, with the data": [sys.executable, "-c", READ.format(str(beside))],
            "ruff analyze graph": [sys.executable, "-m", "ruff", "analyze", "graph", "-q", str(alone)],
        }
        rounds = [[cost_of(words) for words in commands.values()] for _ in range(RUNS + 1)][1:]
    print_costs(
        "reading 5,000 modules", dict(zip(commands, map(median, zip(*rounds, strict=True)), strict=True))
    )
