"""An update that also writes the environment's spec or its locks."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.api._pipeline.history import FileEdit
from conda_gpuenv.api._pipeline.holding import both, letting_go
from conda_gpuenv.api._pipeline.installation import InstallResult, Update
from conda_gpuenv.api._pipeline.locks.relocking import Relock, locks_of
from conda_gpuenv.api._pipeline.origins import use_own_target
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import InstallOptions
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.lockfile.parts import parts_in, with_parts
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.plan import Plan, Preferences
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.prefix.origin import ORIGIN_PATH, SPEC_COPY, Origin, origin_text


class Revision(Update):
    """The locks are planned first, and the environment takes their versions."""

    def __init__(
        self,
        before: Planner,
        after: Planner,
        prefix: Path,
        origin: Origin | None,
        options: InstallOptions,
        *,
        verb: str | None,
        spec_edit: FileEdit | None = None,
        upgrade: Collection[str] = (),
        rebuild: Collection[str] = (),
    ) -> None:
        """`origin` is what the environment goes on remembering. With None it learns the planner's file."""
        super().__init__(after, prefix, options, verb=verb, rebuild=rebuild)
        self._origin, self._spec_edit, self._moving = origin, spec_edit, upgrade
        has_locks = after.request.file and Path(after.request.file) != prefix / SPEC_COPY
        relocks = has_locks and (spec_edit or upgrade or not verb)
        paths = locks_of(before.spec, (origin or Origin()).lock) if relocks else []
        self.locks = [Relock(path, before, after, upgrade, prefix) for path in paths]
        self._locked: dict[Relock, Lock] = {}

    def _again(self, prefix: Path | None) -> InstallResult:
        if not self.locks:
            return super()._again(prefix)
        planner = self.planner
        return Revision(planner, planner, self.prefix, self._origin, self.options, verb=None).run(None)

    def plan(self) -> Plan:
        try:
            self._locked = {lock: lock.plan(pin=False) for lock in self.locks}
        except Refusal:
            super().plan()  # if the environment has no plan either, that is the plainer cause
            raise
        return super().plan()

    def preferences(self) -> Preferences:
        held = letting_go(super().preferences(), self._moving)
        for relock, lock in self._locked.items():
            with suppress(Refusal):  # the lock is for other machines
                return both(held, Preferences.from_plan(self._plan_in(lock, relock.path)))
        return held

    def _plan_in(self, lock: Lock, path: Path) -> Plan:
        request = self.planner.request
        parts = with_parts(ReadOptions(), parts_in(request.options))
        request = replace(request.with_options(parts), file=None, lock=path, target=None)
        use_own_target(planner := Planner(request, self.progress, lock), self.prefix)
        return planner.plan_one()

    def propose(self, plan: Plan, *, revised: bool) -> InstallResult:
        return replace(super().propose(plan, revised=revised), locks=tuple(lock.path for lock in self.locks))

    def is_needed(self, proposal: InstallResult) -> bool:
        moves_a_lock = any(relock.differs_from(lock) for relock, lock in self._locked.items())
        return bool(self._spec_edit or proposal.changes or moves_a_lock)

    def skip(self, proposal: InstallResult) -> InstallResult:
        return replace(super().skip(proposal), locks=())

    def file_edits(self) -> Sequence[FileEdit]:
        return [*filter(None, [self._spec_edit]), *(lock.file_edit() for lock in self.locks)]

    def origin_files(self) -> dict[Path, bytes]:
        files = super().origin_files()
        if self._origin:
            origin = (
                replace(self._origin, options=self.planner.spec.options)
                if self._origin.file == self.planner.request.file
                else self._origin
            )
            files[self.prefix / ORIGIN_PATH] = origin_text(origin, self.prefix).encode()
        return files
