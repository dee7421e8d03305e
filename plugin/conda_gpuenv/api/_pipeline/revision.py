"""An update that also writes the environment's spec and its locks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.api._pipeline.environments import chosen_prefix
from conda_gpuenv.api._pipeline.installation import FileEdit, InstallResult, Update
from conda_gpuenv.api._pipeline.own_spec import OwnSpec, Relock, locks_of, open_spec
from conda_gpuenv.api._pipeline.spec_changes import Edit, require_gone
from conda_gpuenv.api.values import InstallOptions, Request
from conda_gpuenv.install.prefixes import recovered, require_updatable
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.settings import Settings


@dataclass(frozen=True, kw_only=True)
class EditResult(InstallResult):
    """What was done. Given to `confirm`, or after a dry run, what would be."""

    file: Path  # the spec
    edits: tuple[Edit, ...]
    locks: tuple[Path, ...]  # that are written again


Confirm = Callable[[EditResult], bool] | None


def open_own_spec(
    prefix: str | Path | None,
    name: str | None,
    settings: Settings | None,
    progress: Progress,
    verb: str,
    packages: Sequence[str],
) -> OwnSpec:
    request = Request(settings=settings or Settings.load())
    path = chosen_prefix(request, prefix, name)
    progress.works_on(path)
    # Before the spec is read: a change that was cut off may have edited it.
    with recovered(None if request.settings.dry_run else path, dry_run=False) as earlier:
        require_updatable(path)
        own = open_spec(request, path, progress, verb, packages)
    own.notes.extend(earlier)
    return own


def revise(own: OwnSpec, edits: Sequence[Edit], options: InstallOptions, confirm: Confirm) -> EditResult:
    """Plan the edited spec and its locks, ask, and change them together with the environment."""
    revision = _Revision(own, edits, options)

    def with_edits(result: InstallResult) -> EditResult:
        paths = tuple(lock.path for lock in revision.locks)
        return EditResult(**vars(result), file=own.path, edits=tuple(edits), locks=paths)

    return with_edits(revision.run(lambda proposal: confirm is None or confirm(with_edits(proposal))))


class _Revision(Update):
    def __init__(self, own: OwnSpec, edits: Sequence[Edit], options: InstallOptions) -> None:
        super().__init__(own.edited_planner(), own.prefix, options)
        require_gone(edits, self.planner.spec)
        self._own, self._is_edited = own, any(edit.action != "keep" for edit in edits)
        paths = locks_of(own) if self._is_edited else []
        self.locks = [Relock(path, own.planner.spec, self.planner) for path in paths]

    def plan(self) -> Plan:
        plan = super().plan()
        for lock in self.locks:
            lock.check()
        return plan

    def is_needed(self, proposal: InstallResult) -> bool:
        return self._is_edited or super().is_needed(proposal)

    def file_edits(self) -> Sequence[FileEdit]:
        return (
            [*self._own.file_edits(), *(lock.file_edit() for lock in self.locks)] if self._is_edited else []
        )
