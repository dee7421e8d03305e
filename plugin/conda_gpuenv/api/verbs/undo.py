"""Take back the last `add`, `remove` or `update`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline import history
from conda_gpuenv.api._pipeline.environments import opened
from conda_gpuenv.api._pipeline.history import FileEdit
from conda_gpuenv.api._pipeline.holding import installed_lock
from conda_gpuenv.api._pipeline.installation import InstallResult, Update
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import DEFAULT_OPTIONS, InstallOptions, Request
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.lockfile import parse_lock
from conda_gpuenv.models.findings import Code, note, warning
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.prefix.origin import INSTALLED, SPEC_COPY
from conda_gpuenv.settings import Settings
from conda_gpuenv.storage import require_writable_file


@dataclass(frozen=True, kw_only=True)
class UndoResult(InstallResult):
    """What was done. Given to `confirm`, or after a dry run, what would be."""

    verb: str  # of the step that is taken back
    files: tuple[Path, ...]  # the user's, which are put back too


def undo(
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    settings: Settings | None = None,
    options: InstallOptions = DEFAULT_OPTIONS,
    confirm: Callable[[UndoResult], bool] | None = None,
    progress: Progress = SILENT,
) -> UndoResult:
    """Put back an environment, by default the active one, and the files that its last step wrote."""
    request = Request(settings=settings or Settings.load())
    with opened(request, prefix, name, progress) as (path, earlier):
        undoing = _Undoing(request, path, options, progress)
    undoing.planner.notes += earlier

    def with_step(result: InstallResult) -> UndoResult:
        return UndoResult(
            **vars(result), verb=undoing.step.verb, files=tuple(e.path for e in undoing.file_edits())
        )

    return with_step(undoing.run(lambda proposal: confirm is None or confirm(with_step(proposal))))


class _Undoing(Update):
    """An update to the plan that the step replaced. Nothing is solved."""

    def __init__(self, request: Request, prefix: Path, options: InstallOptions, progress: Progress) -> None:
        self._file, self.step = history.last_step(prefix)
        self._edits = self.step.file_edits()
        self.step.require_unedited_copy(prefix)
        for edit in self._edits:
            require_writable_file(edit.path)
        self._lock = parse_lock(self.step.own.get(INSTALLED.name, ""), self._file)
        super().__init__(Planner(replace(request, lock=self._file), progress, self._lock), prefix, options)
        self._released = self.step.by_hand.get("conda", ())
        for name in (name for name, reversal in self.step.users.items() if reversal.lacks_secret):
            message = f"A line comes back to {name} without its password or token, of which no copy is kept."
            self.planner.notes.append(warning(Code.INVALID_FILE, message, "Write it there again."))
        copy = prefix / SPEC_COPY
        if (
            not self._edits
            and copy.is_file()
            and self.step.verb == "update"
            and self.step.own.get(copy.name) != copy.read_text("utf-8", "replace")
        ):
            message = "That update followed your change to the spec or its flags. Your files are kept."
            self.planner.notes.append(
                note(message, "While they hold the change, the next update makes it again.")
            )

    def plan(self) -> Plan:
        plan = self.carrying(next(self._lock.plans()))
        # What the user had installed before the step took it over is theirs again.
        theirs = {*self.step.by_hand.get("pip", ())} - {package.name for package in plan.pip}
        now = installed_lock(self.prefix)
        staying = [p for each in (now.plans() if now else ()) for p in each.pip if p.name in theirs]
        self._carried |= {package.name for package in staying}
        return replace(plan, pip=(*plan.pip, *staying))

    def is_needed(self, proposal: InstallResult) -> bool:
        return True

    def file_edits(self) -> Sequence[FileEdit]:
        return self._edits

    def own_files(self, plan: Plan, edits: Sequence[FileEdit]) -> history.Files:
        return {**self.step.own_files(self.prefix), self._file: None}
