"""Compute with a framework in a child process, and check the values and the device."""

from __future__ import annotations

import json
import math
import os
import re
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from conda_gpuenv.catalog import DATA, rules
from conda_gpuenv.doctor.faults import doctor_command
from conda_gpuenv.doctor.inventory import InstalledFramework, Inventory
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.doctor.run.blame import blames_environment, machine_hint
from conda_gpuenv.machine.driver import link_driver
from conda_gpuenv.machine.visible import VISIBLE, Device, visible_entries
from conda_gpuenv.models.findings import Code, Finding, Severity, note, printable
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.processes import TimedOut, run
from conda_gpuenv.wording import command

TIME_LIMIT_SECONDS = 120
_RUNNER = Path(__file__).with_name("selftest_runner.py")
_LAST_LINES = 12

# Small whole numbers are exact in every floating-point mode, TF32 too.
_LEFT = [[float((3 * row + column) % 7 + 1) for column in range(8)] for row in range(8)]
_RIGHT = [[float((row + 2 * column) % 5 + 1) for column in range(8)] for row in range(8)]
_KERNEL = [row[:3] for row in _RIGHT[:3]]


class Step(NamedTuple):
    name: str
    arguments: list[Any]
    expected: list[float]


def _cells(size: int) -> list[tuple[int, int]]:
    return [(row, column) for row in range(size) for column in range(size)]


STEPS = (
    Step("fill", [16, 3.0], [3.0] * 16),
    Step("multiply", [_LEFT, _RIGHT], [_LEFT[r][c] * _RIGHT[r][c] for r, c in _cells(8)]),
    Step(
        "matmul", [_LEFT, _RIGHT], [sum(_LEFT[r][k] * _RIGHT[k][c] for k in range(8)) for r, c in _cells(8)]
    ),
    Step(
        "convolution",
        [_LEFT, _KERNEL],
        [sum(_LEFT[r + i][c + j] * _KERNEL[i][j] for i, j in _cells(3)) for r, c in _cells(6)],
    ),
)


class SelftestResult(NamedTuple):
    answers: list[Any]  # one for the import, then the values and the device of each step that ended
    status: int | None  # None where the time ran out
    output: str

    @property
    def stage(self) -> str:
        return ["import", *(step.name for step in STEPS), "exit"][len(self.answers)]


@dataclass(frozen=True)
class Unproven(Finding):
    """A failed run that does not prove the environment wrong: the card may be busy, hidden or slow."""


def compute(python: Path, framework: str, variables: dict[str, str], time_limit: float) -> SelftestResult:
    """Run a framework's self-test in a child process, which is killed after `time_limit` seconds."""
    selftest = DATA / "packages" / f"{framework}_selftest.py"
    steps = json.dumps([[step.name, step.arguments] for step in STEPS])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        answers = Path(folder, "answers")
        answers.touch()
        runner = _RUNNER.read_text(encoding="utf-8")
        status, output = run_python([python, "-c", runner, selftest, steps, answers], variables, time_limit)
        lines = answers.read_text().split("\n")[:-1]
    return SelftestResult([json.loads(line) for line in lines], status, output)


def run_python(
    arguments: Sequence[str | Path], variables: dict[str, str], time_limit: float
) -> tuple[int | None, str]:
    """Return a child's exit status, or None if the time ran out, and the end of its output."""
    # An empty folder to work in: with -c, the current one comes first on sys.path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            done = run(
                arguments, seconds=time_limit, environ=variables, cwd=folder, merged=True, detached=True
            )
        except TimedOut as error:
            return None, error.output[-(1 << 16) :]
    return done.returncode, done.stdout[-(1 << 16) :]


@contextmanager
def child_variables(shell: Shell) -> Iterator[dict[str, str]]:
    """The activated environment's variables, with a way to the driver where activation loses it."""
    variables = dict(shell.variables)
    with tempfile.TemporaryDirectory() as links:
        if driver := shell.dropped_driver:
            link_driver(driver, Path(links))
            variables[shell.variable] = os.pathsep.join(map(str, [*shell.folders, links]))
        yield variables


def run_selftests(
    inventory: Inventory, shell: Shell, machine: Machine, devices: Sequence[Device], time_limit: float
) -> list[Finding]:
    """Compute with each framework on each device, and give one finding for each run."""
    python = inventory.environment.python
    if python is None or inventory.environment.is_windows != (os.name == "nt"):
        message = f"Nothing can be run: {inventory.prefix} has no Python for this system."
        return [Finding(Code.RUN_FAILED, message, "Run the doctor on the system that it was made for.")]
    findings = []
    with child_variables(shell) as variables:
        for installed in inventory.frameworks:
            for device in devices:
                result = compute(python, installed.framework.name, variables | device.variables, time_limit)
                finding = _wrong_values(installed, result)
                if finding is None and result.status is None:
                    finding = _timed_out(inventory, installed, machine, result, time_limit)
                finding = finding or _judge_result(installed, result, shell)
                if device.label:
                    finding = replace(finding, message=f"With {device.label}: {finding.message}")
                findings.append(finding)
    return findings


def _wrong_values(installed: InstalledFramework, result: SelftestResult) -> Finding | None:
    for step, (values, device) in zip(STEPS, result.answers[1:], strict=False):
        if not _agree(values, step.expected):
            got = "zeros" if values and not any(values) else "wrong values"
            message = f"{installed} computed {got} in the {step.name} on {device}, and reported no error."
            hint = "A build with no kernels for the card does that. Trust none of its results: use another."
            return Finding(Code.RUN_FAILED, message, hint)
    return None


def _timed_out(
    inventory: Inventory,
    installed: InstalledFramework,
    machine: Machine,
    result: SelftestResult,
    time_limit: float,
) -> Finding:
    message = f"{installed} hung in the {result.stage}: no answer came within {time_limit:g} seconds."
    longer = doctor_command(inventory.prefix, "--run", "--timeout", 900)
    hint = f"A first run can be slow. See whether `nvidia-smi` answers. To wait longer, run {longer}."
    compiles = Code.PTX_ONLY in (finding.code for finding in rules.judge_build(installed.build, machine))
    severity = Severity.WARNING if compiles else Severity.ERROR
    return Unproven(Code.RUN_FAILED, with_output(message, result.output), hint, severity)


def _judge_result(installed: InstalledFramework, result: SelftestResult, shell: Shell) -> Finding:
    devices = {step.name: device for step, (_, device) in zip(STEPS, result.answers[1:], strict=False)}
    on_cpu = [name for name, device in devices.items() if not re.search("gpu|cuda", device, re.I)]
    if result.status or result.stage != "exit":
        message = f"{installed} {describe_status(result.status or 0)} in the {result.stage}."
        hint = "Cure the other findings first. `conda gpuenv explain` reads such messages."
    elif on_cpu and installed.build.cuda:
        message = f"{installed} fell back to the CPU: the {on_cpu[0]} ran on {devices[on_cpu[0]]}."
        hint = "Cure the other findings first, and see that `nvidia-smi` shows a GPU here."
    else:
        where = "the CPU" if on_cpu else devices[STEPS[-1].name]
        return note(
            f"{installed} computed a fill, a multiply, a matmul and a convolution correctly on {where}."
        )
    message = with_output(message, result.output)
    if blames_environment(result.output, import_raised=result.stage == "import" and result.status == 1):
        return Finding(Code.RUN_FAILED, message, hint)
    if visible_entries(shell.variables) == []:
        return Unproven(Code.RUN_FAILED, message, f"Run {command('unset', VISIBLE)}: it hides every GPU.")
    return Unproven(Code.RUN_FAILED, message, machine_hint(result.output) or hint)


def with_output(message: str, output: str) -> str:
    """Append the child's last lines to `message`, and the first earlier line that names a cause."""
    lines = [printable(line.expandtabs()) for line in output.splitlines() if line.strip()]
    earlier, last = lines[:-_LAST_LINES], lines[-_LAST_LINES:]
    causes = [line for line in earlier if machine_hint(line) or blames_environment(line, import_raised=True)]
    return "\n".join([f"{message} It printed:", *causes[:1], *last]) if lines else message


def _agree(values: list[float], expected: list[float]) -> bool:
    close = (math.isclose(got, want, rel_tol=1e-3) for got, want in zip(values, expected, strict=True))
    return len(values) == len(expected) and all(close)


def describe_status(status: int) -> str:
    if status >= 0:
        return f"stopped with exit status {status}"
    return f"crashed ({signal.strsignal(-status)})"
