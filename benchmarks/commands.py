"""Time each command and its API call on a small and a large environment, beside `conda list`.

    ./dev run python benchmarks/commands.py

The caches are warm. It needs about 12 GB of disk, and downloads 4 GB.
"""

from __future__ import annotations

import shlex
import shutil
import sys
from statistics import median

from harness import CONDA, GPUENV, Workspace, parser_for, workspace_in

SPECS = {
    "small": 'python = "3.12"\ndependencies.pip = ["rich", "ipykernel"]\n',
    "large": """\
python = "3.12"
frameworks.jax = "*"
[dependencies]
conda = ["jupyterlab", "scikit-learn", "matplotlib", "pandas", "ffmpeg"]
pip = ["rich", "flax", "optax", "wandb", "gradio", "librosa"]
""",
}
TARGET = '[targets.lab]\ngpus = ["A100"]\ndriver = "580"\n'
# In this order each leaves what the next needs. None stands where the API has no such function.
WORK = {
    "plan -f env.toml": "plan(Request('env.toml'))",
    "lock -f env.toml --upgrade": "lock(Request('env.toml'), upgrade=True)",
    "lock -f env.toml --check": "lock(Request('env.toml'), check=True)",
    "create -y -f env.toml --target lab -p ./env": "create(Request('env.toml', target='lab'), './env')",
    "update -p ./env": "update(Request(), './env')",
    "update -y --upgrade -p ./env": "update(Request(), './env', upgrade=True)",
    "add -y --pip inflection -p ./env": "add(['inflection'], './env', pip=True)",
    "remove -y inflection -p ./env": "remove(['inflection'], './env')",
    "add -y toposort -p ./env": "add(['toposort'], './env')",
    "undo -y -p ./env": "undo('./env')",
    "why rich -p ./env": "why('rich', './env')",
    "doctor -p ./env": "diagnose('./env')",
    "export --format dockerfile -p ./env": "export(Request(), 'dockerfile', prefix='./env')",
    "init -p ./env --force -o new.toml": None,
    "kernel --dry-run -p ./env": "kernel('./env', dry_run=True)",
    "clean --dry-run": "clean(dry_run=True)",
    "recipe list": None,
    "detect": None,
}


def _round(space: Workspace, spec: str, *, through_api: bool) -> dict[str, float]:
    shutil.rmtree(space.folder / "env", ignore_errors=True)
    (space.folder / "env.toml").write_text(spec + TARGET)
    seconds = {}
    for line, call in WORK.items():
        if not through_api:
            seconds[line] = space.cost_of(*GPUENV, *shlex.split(line)).seconds
        elif call:
            code = f"from conda_gpuenv import api; Request = api.Request; assert api.{call}.success"
            seconds[line] = space.cost_of(sys.executable, "-c", code).seconds
    unit = median(space.cost_of(*CONDA, "list", "-p", "./env").seconds for _ in range(3))
    return seconds | {"conda list": unit}


def main() -> None:
    args, columns = parser_for(__doc__).parse_args(), {}
    for size, spec in SPECS.items():
        with workspace_in(args.scratch) as space:
            _round(space, spec, through_api=False)  # fills the caches
            for way in ("command", "API"):
                rounds = [_round(space, spec, through_api=way == "API") for _ in range(args.runs)]
                columns[f"{size}, {way}"] = {
                    line: median(each[line] for each in rounds) for line in rounds[0]
                }
    print(f"| seconds (÷ conda list) | {' | '.join(columns)} |\n{'| --- ' * (len(columns) + 1)}|")
    for line in ("conda list", *WORK):
        cells = (
            f"{c[line]:.2f} ({c[line] / c['conda list']:.1f})" if line in c else "" for c in columns.values()
        )
        print(f"| {line} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
