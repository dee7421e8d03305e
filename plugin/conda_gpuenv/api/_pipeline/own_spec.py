"""The files that `add` and `remove` change: an environment's spec, and the locks written from it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv import lockfile
from conda_gpuenv.api._pipeline.installation import FileEdit
from conda_gpuenv.api._pipeline.origins import known_origin, lock_fits, planner_from_origin
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.prefix.origin import ORIGIN_PATH, SPEC_COPY, Origin, origin_text, safe_in_a_clone
from conda_gpuenv.spec.documents import decode
from conda_gpuenv.spec.editing import SpecEditor
from conda_gpuenv.spec.loading import load_spec
from conda_gpuenv.spec.problems import quoted
from conda_gpuenv.wording import command

# The kinds of file that other tools read too: what each is, and where in it a package stands.
_NOT_OURS = {
    "environment": ("an environment.yml", "under `dependencies:` or its `pip:`"),
    "requirements": ("a requirements file", "as a line of the file"),
    "pyproject": ("the project's own file", "in `dependencies` under [project]"),
    "conda-list": ("a list of conda packages", "as a line of the file"),
}
_READ_ONLY = ("read-only for you", "under [frameworks] or [dependencies]")


@dataclass(frozen=True)
class OwnSpec:
    """An environment's spec, open for editing."""

    prefix: Path
    origin: Origin
    planner: Planner  # of the spec as it is
    path: Path
    content: bytes
    editor: SpecEditor
    notes: list[Finding]

    @property
    def is_copy(self) -> bool:
        return self.path == self.prefix / SPEC_COPY

    def edited_planner(self) -> Planner:
        request = replace(self.planner.request, target=None, cpu=False)
        settings, text = request.settings, decode(self.editor.content(), self.path)
        spec = load_spec(
            self.path,
            request.options,
            recipe_sources=settings.recipe_sources,
            offline=settings.offline,
            text=text,
        )
        planner = Planner(request, self.planner.progress, spec)
        planner.notes += self.notes
        return planner

    def file_edits(self) -> Iterator[FileEdit]:
        content, origin = self.editor.content(), self.origin
        if self.is_copy:  # which now differs from the file that it stood in for
            text = safe_in_a_clone(content.decode(errors="surrogateescape"), self.prefix)
            content, origin = text.encode(errors="surrogateescape"), replace(origin, file=None, lock=None)
        yield FileEdit(self.path.resolve(), self.content, content)  # a symbolic link stays one
        remembered = self.prefix / ORIGIN_PATH
        yield FileEdit(remembered, remembered.read_bytes(), origin_text(origin, self.prefix).encode())


def open_spec(
    request: Request, prefix: Path, progress: Progress, verb: str, packages: Sequence[str]
) -> OwnSpec:
    """Open the environment's spec. If it is not ours to edit, refuse, and say how to `verb` the packages."""
    origin, planner = known_origin(prefix), planner_from_origin(request, prefix, progress, needs_spec=True)
    path, notes = Path(planner.spec.file), []
    if planner.spec.kind != "spec" or not _is_writable(path):
        reason, place = _NOT_OURS.get(planner.spec.kind, _READ_ONLY)
        switch = ["-f", prefix / SPEC_COPY, *(["--adapt"] if origin.options.adapt else [])]
        update = ("conda", "gpuenv", "update", "-p", prefix)
        hint = f"Either\n- {verb.lower()} {', '.join(map(quoted, packages))} yourself, {place}, and run "
        hint += f"{command(*update)}\n- or switch to the environment's own copy with "
        hint += f"{command(*update, *switch)}, and run this command again"
        raise Refusal.of(Code.INVALID_FILE, f"{path} is {reason}, so it is not edited.", hint)
    if origin.file and path == prefix / SPEC_COPY:
        notes.append(note(f"{origin.file} has gone. From now on the environment's spec is its own copy."))
    content = path.read_bytes()
    return OwnSpec(prefix, origin, planner, path, content, SpecEditor(content, path), notes)


def _is_writable(path: Path) -> bool:
    """A file that is marked as read-only counts as such for root too."""
    real = path.resolve()
    return bool(real.stat().st_mode & 0o222) and os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)


def locks_of(own: OwnSpec) -> list[Path]:
    """The lock of the spec's name, the one that the environment follows, and any other that fits the spec."""
    if own.is_copy:
        return []
    named = [path for path in (own.path.with_suffix(".lock"), own.origin.lock) if path and path.is_file()]
    locks = [path for path in named if lockfile.is_lock(path)]
    for path in sorted(set(own.path.parent.glob("*.lock")) - set(named)):
        with suppress(Refusal, OSError):  # another tool's
            if lockfile.is_lock(path) and lock_fits(lockfile.read_lock(path), own.planner.spec):
                locks.append(path)
    return list({path.resolve(): path for path in locks}.values())


class Relock:
    """Plans a lock's targets again for an edited spec, and keeps their versions where it can."""

    def __init__(self, path: Path, before: Spec, planner: Planner) -> None:
        if not _is_writable(path):
            message = f"{path} is read-only for you, and would no longer fit the spec."
            raise Refusal.of(Code.INVALID_FILE, message, "Make it writable, or move it away.")
        self.path, self._content, self._planner = path, path.read_bytes(), planner
        self._old = lockfile.read_lock(path)
        # Whether it was written with --cpu. Its hash says so, unless the spec has changed since.
        if lock_fits(self._old, before):
            self._cpu = self._old.spec_sha256 == lockfile.fingerprint(before, cpu=True)
        else:
            has_gpus = any(plan.target.gpus for plan in self._old.targets.values())
            self._cpu = not has_gpus and not any(target.cpu for target in before.targets.values())

    def check(self) -> None:
        """Refuse if a target has no plan."""
        self._plans(pin=False)

    def file_edit(self) -> FileEdit:
        spec = self._planner.spec
        lock = lockfile.make_lock(spec, self._plans(pin=True), cpu=self._cpu)
        text = lockfile.lock_text(lock, self.path.parent, spec.relative_paths)
        return FileEdit(self.path.resolve(), self._content, text.encode())

    def _plans(self, *, pin: bool) -> dict[str, Plan]:
        given, locked = self._planner, self._old.targets
        # A copy shares the resolver, and with it the channels and the solves.
        planner = copy(given)
        planner.request = replace(given.request, target=None, cpu=self._cpu)
        planner.notes, planner.pins = [], []
        machines = planner.machines() if planner.spec.targets else [plan.target for plan in locked.values()]
        result = planner.plan_each(machines, locked, pin=pin)
        if not result.success:
            hint = "A marker such as \"NAME; sys_platform == 'linux'\" keeps a package from other platforms."
            raise Refusal(*result.findings, note(f"This was refused for a target of {self.path}.", hint))
        return {plan.target.name: plan for plan in result.plans}
