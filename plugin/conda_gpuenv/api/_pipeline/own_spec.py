"""An environment's spec, open for `add` and `remove` to edit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline.environments import chosen_prefix
from conda_gpuenv.api._pipeline.history import FileEdit
from conda_gpuenv.api._pipeline.origins import origin_with_spec, planner_from_origin
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.prefixes import recovered, require_updatable
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.prefix.origin import SPEC_COPY, Origin, safe_in_a_clone
from conda_gpuenv.settings import Settings
from conda_gpuenv.spec.documents import decode
from conda_gpuenv.spec.editors.toml_spec import SpecEditor
from conda_gpuenv.spec.problems import quoted
from conda_gpuenv.storage import is_writable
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
        planner = Planner(request, self.planner.progress, text=decode(self.editor.content(), self.path))
        planner.notes += self.notes
        return planner

    def file_edit(self) -> FileEdit:
        content = self.editor.content()
        if self.is_copy:
            content = safe_in_a_clone(content.decode(errors="surrogateescape"), self.prefix).encode(
                errors="surrogateescape"
            )
        return FileEdit(self.path.resolve(), self.content, content)


def open_spec(
    prefix: str | Path | None,
    name: str | None,
    settings: Settings | None,
    progress: Progress,
    verb: str,
    packages: Sequence[str],
) -> OwnSpec:
    """Open the environment's spec. If it is not ours to edit, refuse, and say how to `verb` the packages."""
    request = Request(settings=settings or Settings.load())
    prefix = chosen_prefix(request, prefix, name)
    progress.works_on(prefix)
    # Before the spec is read: a change that was cut off may have edited it.
    with recovered(None if request.settings.dry_run else prefix, dry_run=False) as earlier:
        require_updatable(prefix)
        planner = planner_from_origin(request, prefix, progress, needs_spec=True)
    origin = origin_with_spec(prefix)
    path, notes = Path(planner.spec.file), list(earlier)
    if planner.spec.kind != "spec" or not is_writable(path):
        reason, place = _NOT_OURS.get(planner.spec.kind, _READ_ONLY)
        switch = ["-f", prefix / SPEC_COPY, *(["--adapt"] if origin.options.adapt else [])]
        update = ("conda", "gpuenv", "update", "-p", prefix)
        hint = f"Either\n- {verb} {', '.join(map(quoted, packages))} yourself, {place}, and run "
        hint += f"{command(*update)}\n- or switch to the environment's own copy with "
        hint += f"{command(*update, *switch)}, and run this command again"
        raise Refusal.of(Code.INVALID_FILE, f"{path} is {reason}, so it is not edited.", hint)
    if origin.file and path == prefix / SPEC_COPY:
        notes.append(note(f"{origin.file} has gone. From now on the environment's spec is its own copy."))
    content = path.read_bytes()
    return OwnSpec(prefix, origin, planner, path, content, SpecEditor(content, path), notes)
