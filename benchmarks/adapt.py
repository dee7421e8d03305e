"""Time `plan` on projects' files for two cards, with and without --adapt, in units of a bare plan.

./dev run python benchmarks/adapt.py FILE@DAY...
"""

from __future__ import annotations

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import GPUENV, parser_for

CARDS = {"RTX 4090": "550.54.14", "RTX 5090": "580.65.06"}


def _timed(command: list[str]) -> tuple[float, bool]:
    """The seconds that it took, and whether it gave a plan."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode and "error [" not in done.stdout + done.stderr:
        raise SystemExit(f"{' '.join(command)} gave neither a plan nor a refusal:\n{done.stderr[-3000:]}")
    return time.perf_counter() - start, not done.returncode


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE@DAY", help="A project's file, and its --as-of.")
    parser.add_argument(
        "--warm", action="store_true", help="Your caches hold these plans, so skip a first run."
    )
    args = parser.parse_args()
    adapting, refusing = [], []
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        torch = Path(scratch, "torch.toml")
        torch.write_text('frameworks.torch = "*"\n')
        print("| file | card | a bare plan | `--adapt` ÷ that | a refusal without it ÷ that |")
        for card, driver in CARDS.items():
            plan = [
                *GPUENV,
                "plan",
                "--gpu",
                card,
                "--driver",
                driver,
                "--override-channels",
                "-c",
                "conda-forge",
            ]
            for name, day in (each.rsplit("@", 1) for each in args.files):
                own = [*plan, "--file", name, "--as-of", day]
                own += ["--no-install-project"] if name.endswith("pyproject.toml") else []
                commands = [[*plan, "--file", str(torch)], [*own, "--adapt"], own]
                rounds = [list(map(_timed, commands)) for _ in range(args.runs + (not args.warm))][
                    -args.runs :
                ]
                bare, adapted, as_written = (
                    statistics.median(s for s, _ in each) for each in zip(*rounds, strict=True)
                )
                (_, has_plan), (_, needs_no_change) = rounds[-1][1:]
                adapting.append(adapted / bare)
                refusing += [] if needs_no_change else [as_written / bare]
                cells = [Path(name).parent.name, card, f"{bare:.1f} s"]
                cells.append(f"{adapting[-1]:.1f}{'' if has_plan else ', refused'}")
                cells.append("" if needs_no_change else f"{refusing[-1]:.1f}")
                print(f"| {' | '.join(cells)} |", flush=True)
    for work, ratios in (("--adapt", adapting), ("Refusals", refusing)):
        if ratios:
            middle, slowest = statistics.median(ratios), max(ratios)
            print(f"{work}: of {len(ratios)}, the median is {middle:.1f} and the slowest {slowest:.1f}.")


if __name__ == "__main__":
    main()
