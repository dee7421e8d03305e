"""What the benchmarks share: timing a command, private caches, the peers' input files, and the table."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

CONDA = [sys.executable, "-m", "conda"]
GPUENV = [*CONDA, "gpuenv"]
# Left alone, uv would look for a download of the Python that it resolves for.
UV = [str(Path(sys.executable).with_name("uv")), "--no-python-downloads"]
UV_COMPILE = [*UV, "pip", "compile", f"--python={sys.executable}"]
TARGET = ["--gpu", "RTX 3060", "--driver", "535"]

# One environment, as a user of each tool would write it. Ours also brings NCCL, which theirs lack.
_INPUTS = {
    "spec.toml": 'python = "3.12"\n[frameworks]\npaddle = "2.6.2"\n[sources]\nvendor-indexes = false\n',
    "environment.yml": """\
channels: [conda-forge]
dependencies:
  [python=3.12, cudatoolkit=11.8, cudnn=8, numpy<2, setuptools, pip, pip: [paddlepaddle-gpu==2.6.2]]
""",
    "pixi.toml": """\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]
conda-pypi-map = { conda-forge = "names.json" }
[dependencies]
python = "3.12.*"
cudatoolkit = "11.8.*"
cudnn = "8.*"
numpy = "<2"
setuptools = "*"
[pypi-dependencies]
paddlepaddle-gpu = "==2.6.2"
""",
    # Without a file of names, pixi asks a service of its own for them.
    "names.json": '{"numpy": "numpy", "setuptools": "setuptools"}',
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process


def cost_of(
    command: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] | None = None, refusal: str = ""
) -> Cost:
    """Run `command`. A failure ends the benchmark, unless `refusal` is given: then all but that one do."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read().decode(errors="replace")
    if bool(status) != bool(refusal) or refusal not in text:
        sys.exit(f"{' '.join(command)} did not end as expected:\n{text[-3000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


class Workspace:
    """A folder with the input files, in which every tool's caches start empty."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for name, text in _INPUTS.items():
            (folder / name).write_text(text)
        caches = "CONDA_PKGS_DIRS CONDA_GPUENV_CACHE_DIR PIP_CACHE_DIR UV_CACHE_DIR PIXI_CACHE_DIR"
        self._env = os.environ | {name: str(folder / "caches" / name.lower()) for name in caches.split()}
        self._env |= {"CONDA_REGISTER_ENVS": "false", "CONDA_NUMBER_CHANNEL_NOTICES": "0"}
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)  # as users run it

    def cost_of(self, *command: str, refusal: str = "") -> Cost:
        os.sync()  # what the last command wrote must not slow this one
        return cost_of(command, self.folder, self._env, refusal)


@contextmanager
def workspace_in(scratch: Path | None) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        yield Workspace(Path(folder).absolute())


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="Each figure is the median of this many.")
    parser.add_argument("--pixi", default="pixi", help="The pixi program.")
    parser.add_argument("--scratch", type=Path, help="Where to work. Default: the temporary folder.")
    return parser


def print_costs(work: str, costs: Mapping[str, Cost]) -> None:
    """A Markdown table. The first of `costs` is ours."""
    ours = next(iter(costs.values()))
    print(f"\n| {work} | wall s | CPU s | peak MB | our wall time ÷ this |\n{'| --- ' * 5}|")
    for tool, (seconds, cpu_seconds, megabytes) in costs.items():
        ratio = ours.seconds / seconds
        print(f"| {tool} | {seconds:.2f} | {cpu_seconds:.2f} | {megabytes:.0f} | {ratio:.2f} |")
