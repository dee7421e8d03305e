"""Time making the Paddle environment, beside `conda env create` and `pixi install`.

    ./dev run python benchmarks/create.py --pixi path/to/pixi

Cold means empty caches, the indexes' too. It needs about 15 GB of disk, and downloads 2 GB a tool a run.
"""

from __future__ import annotations

import shutil

from harness import CONDA, GPUENV, TARGET, Cost, Workspace, median, parser_for, print_costs, workspace_in

WORK = ("create, cold", "create, warm", "create from a lock, warm")


def _create(space: Workspace, *command: str, made: str = "env") -> Cost:
    cost = space.cost_of(*command)
    shutil.rmtree(space.folder / made)
    return cost


def with_gpuenv(space: Workspace) -> list[Cost]:
    create = [*GPUENV, "create", "--yes", "--prefix", "env", *TARGET]
    cold, warm = (_create(space, *create, "--file", "spec.toml") for _ in range(2))
    space.cost_of(*GPUENV, "lock", "--file", "spec.toml", "--output", "spec.lock", *TARGET)
    return [cold, warm, _create(space, *create, "--lock", "spec.lock")]


def with_conda(space: Workspace) -> list[Cost]:
    create = [*CONDA, "env", "create", "--yes", "--prefix", "./env", "--file", "environment.yml"]
    cold, warm = (_create(space, *create) for _ in range(2))
    return [cold, warm, warm]  # an environment.yml has no lock


def with_pixi(space: Workspace, pixi: str) -> list[Cost]:
    cold = _create(space, pixi, "install", made=".pixi")
    (space.folder / "pixi.lock").unlink()
    warm = _create(space, pixi, "install", made=".pixi")
    return [cold, warm, _create(space, pixi, "install", "--locked", made=".pixi")]


def main() -> None:
    args = parser_for(__doc__).parse_args()
    tools = {
        "conda gpuenv create": with_gpuenv,
        "conda env create": with_conda,
        "pixi install": lambda space: with_pixi(space, args.pixi),
    }
    runs: dict[str, list[list[Cost]]] = {tool: [] for tool in tools}
    for _ in range(args.runs):
        for tool, measure in tools.items():
            with workspace_in(args.scratch) as space:
                runs[tool].append(measure(space))
    for row, work in enumerate(WORK):
        print_costs(work, {tool: median(run[row] for run in runs[tool]) for tool in tools})


if __name__ == "__main__":
    main()
