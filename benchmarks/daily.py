"""Time a day's work on PyTorch with Hugging Face's packages, beside uv and `conda list`.

    ./dev run python benchmarks/daily.py

Cold means empty caches. It needs about 15 GB of disk, and downloads 4 GB a tool.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Sequence

from harness import CONDA, GPUENV, UV, Cost, Workspace, median, parser_for, print_costs, workspace_in

PACKAGES = ["torchvision", "transformers", "datasets", "accelerate"]
SPEC = f'python = "3.12"\nframeworks.torch = "2.9.1"\ndependencies.pip = {PACKAGES}\n'
ENV = ["--prefix", "./env"]
Costs = dict[str, Cost]


def _gigabytes(space: Workspace, *caches: str) -> float:
    folders = [space.folder / "caches" / name for name in caches]
    sizes = subprocess.run(["du", "-smc", *folders], capture_output=True, text=True, check=True).stdout
    return int(sizes.split()[-2]) / 1024


def with_gpuenv(space: Workspace) -> tuple[Costs, float]:
    (space.folder / "stack.toml").write_text(SPEC)

    def create() -> Cost:
        shutil.rmtree(space.folder / "env", ignore_errors=True)
        machine = ["--gpu", "RTX 4090", "--driver", "580"]
        return space.cost_of(*GPUENV, "create", "--yes", "--file", "stack.toml", *machine, *ENV)

    def add() -> Cost:
        cost = space.cost_of(*GPUENV, "add", "--yes", "--pip", "einops", *ENV)
        space.cost_of(*GPUENV, "remove", "--yes", "einops", *ENV)
        return cost

    costs = {"cold": create()}
    size = _gigabytes(space, "conda_gpuenv_cache_dir", "uv_cache_dir")
    costs |= {"warm": create(), "first add": add(), "add": add()}
    costs["update"] = space.cost_of(*GPUENV, "update", *ENV)
    costs["list"] = space.cost_of(*CONDA, "list", *ENV)
    return costs, size


def with_uv(space: Workspace) -> tuple[Costs, float]:
    python = str(space.folder / "env" / "bin" / "python")

    def create() -> Cost:
        shutil.rmtree(space.folder / "env", ignore_errors=True)
        steps = (
            space.cost_of(*UV, "venv", f"--python={sys.executable}", "env"),
            space.cost_of(*UV, "pip", "install", f"--python={python}", "torch==2.9.1", *PACKAGES),
            space.cost_of(python, "-c", f"import torch, {', '.join(PACKAGES)}"),
        )
        seconds, cpu_seconds, megabytes = zip(*steps, strict=True)
        return Cost(sum(seconds), sum(cpu_seconds), max(megabytes))

    cold = create()
    size = _gigabytes(space, "uv_cache_dir")
    return {"cold": cold, "warm": create()}, size


def _medians(runs: Sequence[tuple[Costs, float]]) -> tuple[Costs, float]:
    first, size = runs[0]
    return {work: median(costs[work] for costs, _ in runs) for work in first}, size


def main() -> None:
    args = parser_for(__doc__).parse_args()
    runs: dict[object, list[tuple[Costs, float]]] = {with_gpuenv: [], with_uv: []}
    for _ in range(args.runs):
        for measure in (with_gpuenv, with_uv):
            with workspace_in(args.scratch) as space:
                runs[measure].append(measure(space))
    (ours, our_size), (uv, uv_size) = map(_medians, runs.values())
    for work in ("cold", "warm"):
        print_costs(f"create, {work}", {"conda gpuenv create": ours[work], "uv, and the imports": uv[work]})
    for work in ("first add", "add", "update"):
        print_costs(work, {"conda gpuenv": ours[work], "conda list": ours["list"]})
    print(f"\nThe caches, conda's aside: {our_size:.1f} GB, and uv's {uv_size:.1f} GB.")


if __name__ == "__main__":
    main()
