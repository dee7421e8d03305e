"""Plain `conda env create`, `env update`, `create --file` and `install --file`, on a file that is ours.

The plan is made before conda's command starts, so a refusal comes before anything is removed or installed.
A new environment is linked by conda and finished afterwards. An existing one is updated beforehand, where a
failure can still be undone, which leaves conda nothing to do.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from conda.base.context import context
from conda.exceptions import CondaError, CondaValueError
from conda.models.environment import Environment, EnvironmentConfig
from conda.models.match_spec import MatchSpec

from conda_gpuenv.api import InstallOptions, Request, Settings
from conda_gpuenv.api._pipeline.handover import Handover
from conda_gpuenv.api._pipeline.installation import InstallResult, Update
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.cli.hints import planning_flags
from conda_gpuenv.cli.output import Outcome, report
from conda_gpuenv.cli.plan_view import confirm_install, show_install
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.cli.update import conclude
from conda_gpuenv.credentials import redact
from conda_gpuenv.install.fetch.channels import channels_for_conda, credentials_for_conda
from conda_gpuenv.install.prefixes import is_environment
from conda_gpuenv.install.undo.journal import Journal
from conda_gpuenv.install.undo.signals import interruptible
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.resolve.conda.solver import virtual_packages
from conda_gpuenv.wording import listed

_UPDATING = ("install", "env_update")
_NO_GPU_HINT = (
    "Describe the machine that will run it with CONDA_OVERRIDE_CUDA=12.2 and CONDA_OVERRIDE_CUDA_ARCH=8.6, "
    "or use `conda gpuenv create`, which has --gpu, --driver, --target and --cpu."
)


class GpuenvError(CondaError):  # type: ignore[misc]
    """A refusal, in the form that conda prints without a traceback, also as JSON."""

    def __init__(self, findings: list[Finding]) -> None:
        rows = [finding.to_json() for finding in findings]
        text = "\n".join(f"[{row['code']}] {row['message']}\n{row['hint']}".rstrip() for row in rows)
        super().__init__("%(text)s", text=text, findings=rows, success=False)


@contextmanager
def _as_conda_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise GpuenvError(list(map(_for_conda, refusal.findings))) from None


def _for_conda(finding: Finding) -> Finding:
    """conda's own commands have none of our flags."""
    if finding.code is Code.NO_GPU:
        return replace(finding, hint=_NO_GPU_HINT)
    if flags := planning_flags(finding.hint):
        return replace(
            finding, hint=f"{finding.hint}\nFor {listed(flags)}, use `conda gpuenv create` or `update`."
        )
    return finding


@dataclass(frozen=True)
class Job:
    """One planned file, kept by the hooks from before conda's command until after it."""

    result: InstallResult
    terminal: Terminal
    specs: tuple[str, ...]  # what conda is asked for
    handover: Handover | None = None  # where the environment is still to be finished
    _patches: ExitStack = field(default_factory=ExitStack)  # of conda, until its command has ended

    def environment(self) -> Any:
        self._patches.enter_context(credentials_for_conda())
        channels = dict.fromkeys(package.channel for package in self.result.plan.conda)
        environment = partial(
            Environment,
            name=self.result.source.name,
            platform=context.subdir,
            config=EnvironmentConfig(channels=channels_for_conda(channels)),
            requested_packages=list(map(MatchSpec, self.specs)),
        )
        try:
            return environment(prefix=None)
        except CondaValueError:  # conda 25.7 demands one and ignores it; later ones would create it
            return environment(prefix=context.target_prefix)

    def begin(self, target: str) -> None:
        if self.handover:
            with _as_conda_errors():
                self.handover.begin(Path(target))

    def finish(self) -> None:
        self._patches.close()
        if self.handover:
            with _as_conda_errors(), interruptible():
                _report(Outcome(self.handover.finish(self.specs)), self.terminal)


def prepare(command: str, files: list[str]) -> Job:
    sys.argv[:] = map(redact, sys.argv)  # conda writes them into the history
    settings, given = Settings.from_conda(), context._argparse_args
    if command == "env_update":  # which never asks
        settings = replace(settings, always_yes=True)
    terminal, handover = Terminal(settings, json=context.json), None
    with _as_conda_errors(), interruptible():
        if len(files) > 1:
            hint = "Put the other files' packages into it, or share them through `extends`."
            raise Refusal.of(Code.USAGE, "A file for conda gpuenv cannot be combined with others.", hint)
        planner = Planner(Request(files[0], settings=settings), terminal)
        if command in _UPDATING and planner.spec.has_default_name:  # another project may have that name too
            planner.source = replace(planner.spec, name=None)
        # The environment that conda's command will act on.
        is_given = command == "install" or given.get("name") or given.get("prefix")
        prefix = None if is_given else settings.find_prefix(None, planner.source.name)
        if is_given or (prefix is None and command in _UPDATING):
            prefix = Path(context.target_prefix)
        if prefix:
            terminal.works_on(prefix)
        is_there = prefix and (is_environment(prefix) or Journal(prefix).is_replacing)
        if prefix and is_there and command in _UPDATING:
            confirm = partial(confirm_install, terminal)
            result = Update(planner, prefix, InstallOptions(), prune=bool(given.get("prune"))).run(confirm)
            _report(conclude(result, terminal, dry_run=settings.dry_run), terminal)
        else:
            handover = Handover(planner, prefix)
            result = handover.result
            _report(Outcome(handover.recovery), terminal)
            show_install(terminal, result)
    plan = result.plan
    if cuda := virtual_packages(plan.target).get("__cuda"):
        os.environ.setdefault("CONDA_OVERRIDE_CUDA", cuda)  # conda must solve for the same machine
    exact = tuple(f"{package.name} {package.version} {package.build}" for package in plan.conda)
    return Job(result, terminal, exact if handover or settings.dry_run else plan.requested, handover)


def _report(outcome: Outcome, terminal: Terminal) -> None:
    if not terminal.json:  # the one object on standard output is conda's
        report(outcome, as_json=False, quiet=terminal.quiet)
