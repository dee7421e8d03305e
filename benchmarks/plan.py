"""Time planning and locking beside conda and pixi, with warm caches, and show how they grow.

./dev run python benchmarks/plan.py --pixi path/to/pixi
./dev run python benchmarks/plan.py --search
"""

from __future__ import annotations

import json
import sys
import zipfile
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

from harness import (
    CONDA,
    GPUENV,
    TARGET,
    UV_COMPILE,
    Workspace,
    median,
    parser_for,
    print_costs,
    workspace_in,
)

from conda_gpuenv import api

CARDS = ("GTX 1080", "V100", "T4", "A100", "RTX 3090", "RTX 4090", "L4")
DRIVERS = ("470", "525", "535", "550", "570", "580")
GLIBCS = ("2.35", "2.28", "2.31")


def _with_targets(folder: Path, count: int) -> list[str]:
    """Targets that differ in card, driver and glibc; every fifth is a Windows one."""
    text = (folder / "spec.toml").read_text()
    for number, card, driver, glibc in zip(range(count), cycle(CARDS), cycle(DRIVERS), cycle(GLIBCS)):
        driver = max(driver, "525") if card in ("RTX 4090", "L4") else driver
        system = 'platform = "win-64"' if number % 5 == 4 else f'glibc = "{glibc}"'
        text += f'[targets.t{number}]\ngpus = ["{card}"]\ndriver = "{driver}"\n{system}\n'
    (folder / f"targets{count}.toml").write_text(text)
    return [*GPUENV, "lock", "--upgrade", "--file", f"targets{count}.toml"]


def _with_dependencies(folder: Path, count: int) -> list[str]:
    """Empty wheels in a folder, so that the index's own speed does not count."""
    wheels = folder / f"wheels{count}"
    wheels.mkdir()
    names = [f"part{number}" for number in range(count)]
    for name in names:
        files = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", "WHEEL": "", "RECORD": ""}
        with zipfile.ZipFile(wheels / f"{name}-1-py3-none-any.whl", "w") as wheel:
            for file, text in files.items():
                wheel.writestr(f"{name}-1.dist-info/{file}", text)
    spec = f'dependencies.pip = {json.dumps(names)}\nsources.find-links = ["{wheels.name}"]\n'
    (folder / f"parts{count}.toml").write_text(spec)
    return ["env", "PIP_NO_INDEX=1", *GPUENV, "plan", "--file", f"parts{count}.toml", *TARGET]


def _compare(
    space: Workspace, work: str, commands: Mapping[str, Sequence[str]], runs: int, refusal: str = ""
) -> None:
    """The first of `commands` must end with `refusal`, if that is given."""

    def once() -> list:
        (space.folder / "pixi.lock").unlink(missing_ok=True)
        ours, *others = commands.values()
        return [space.cost_of(*ours, refusal=refusal), *(space.cost_of(*command) for command in others)]

    once()  # fills the caches
    columns = zip(*(once() for _ in range(runs)), strict=True)
    print_costs(work, dict(zip(commands, map(median, columns), strict=True)))


def _searches(space: Workspace, runs: int) -> None:
    """Plans whose pip dependencies rule out the newest framework, or every one."""
    specs = {
        "vllm": 'dependencies.pip = ["vllm"]',
        "torch": 'frameworks.torch = "*"',
        "paddleocr": 'frameworks.paddle = "2.6.2"\ndependencies.pip = ["paddleocr==3.0.2"]',
        "paddle": 'frameworks.paddle = "2.6.2"',
    }
    for name, text in specs.items():
        (space.folder / f"{name}.toml").write_text(f"{text}\nsources.vendor-indexes = false\n")
    (space.folder / "vllm.in").write_text("vllm\n")
    request = api.Request(space.folder / "vllm.toml", machine=api.TargetSpec(("H100",), "580"))
    result = api.plan(request)
    if not result.success:
        sys.exit(str(api.Refusal(*result.findings)))
    python, index = result.plans[0].python, request.settings.pip.index_url  # uv reads none of pip's settings
    uv = [*UV_COMPILE, "vllm.in", f"--python-version={python}"]
    plan, hopper = [*GPUENV, "plan", "--file"], ["--gpu", "H100", "--driver", "580"]
    peers = {
        "vllm": [*plan, "vllm.toml", *hopper],
        "a bare plan, torch": [*plan, "torch.toml", *hopper],
        f"uv pip compile, Python {python}": [*uv, f"--default-index={index}"],
    }
    _compare(space, "plan, warm", peers, runs)
    peers = {
        "Paddle 2.6.2 with paddleocr 3.0.2": [*plan, "paddleocr.toml", *TARGET],
        "a bare plan, Paddle 2.6.2": [*plan, "paddle.toml", *TARGET],
    }
    _compare(space, "refusal, warm", peers, runs, refusal="paddleocr")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "--search", action="store_true", help="Only vllm and the paddleocr refusal; needs no pixi."
    )
    args = parser.parse_args()
    with workspace_in(args.scratch) as space:
        folder = space.folder
        _searches(space, args.runs)
        if args.search:
            return
        packages = ["python=3.12", "cudatoolkit=11.8", "cudnn=8", "numpy<2", "setuptools", "pip"]
        peers = {
            "conda gpuenv plan": [*GPUENV, "plan", "--file", "spec.toml", *TARGET],
            "conda create --dry-run": [*CONDA, "create", "--dry-run", "--prefix", "./env", *packages],
            "pixi lock": [args.pixi, "lock"],
        }
        _compare(space, "plan, warm", peers, args.runs)
        _compare(space, "lock", {f"{n} targets": _with_targets(folder, n) for n in (10, 1, 50)}, args.runs)
        sizes = {f"{n} dependencies": _with_dependencies(folder, n) for n in (2000, 500)}
        _compare(space, "plan", sizes, args.runs)


if __name__ == "__main__":
    main()
