"""An environment's spec, open for `add` and `remove` to edit."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline.environments import opened
from conda_gpuenv.api._pipeline.history import FileEdit
from conda_gpuenv.api._pipeline.origins import origin_with_spec, planner_from_origin
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.lockfile.model import PartName
from conda_gpuenv.lockfile.parts import part_names, with_parts
from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.prefix.origin import SPEC_COPY, Origin, safe_in_a_clone
from conda_gpuenv.settings import Settings
from conda_gpuenv.spec.documents import decode
from conda_gpuenv.spec.editors.base import Editor
from conda_gpuenv.spec.editors.environment_yml import EnvironmentEditor
from conda_gpuenv.spec.editors.pyproject_toml import PyprojectEditor
from conda_gpuenv.spec.editors.requirements_txt import RequirementsEditor
from conda_gpuenv.spec.editors.toml_spec import SpecEditor
from conda_gpuenv.spec.problems import quoted
from conda_gpuenv.storage import is_writable
from conda_gpuenv.wording import command

_EDITORS: dict[str, Callable[[bytes, Path], Editor]] = {
    "spec": SpecEditor,
    "environment": EnvironmentEditor,
    "requirements": RequirementsEditor,
}


@dataclass(frozen=True)
class OwnSpec:
    """An environment's spec, open for editing."""

    prefix: Path
    origin: Origin
    planner: Planner  # of the spec as it is
    path: Path
    content: bytes
    editor: Editor
    notes: list[Finding]
    part: PartName | None  # the extra or group that is edited

    @property
    def is_copy(self) -> bool:
        return self.path == self.prefix / SPEC_COPY

    def edited_planner(self, *, with_part: bool, has_python: bool) -> Planner:
        """`with_part` brings the edited extra or group into the environment, if that lacks it.

        If the edit `has_python`, a remembered --python no longer hides the file's.
        """
        request = replace(self.planner.request, target=None, cpu=False)
        request = replace(request, python=None) if has_python else request
        if self.part and with_part:
            request = request.with_options(with_parts(request.options, [self.part]))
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
    part: PartName | None,
) -> OwnSpec:
    """Open the environment's spec. If it cannot be edited, refuse, and say how to `verb` the packages."""
    request = Request(settings=settings or Settings.load())
    with opened(request, prefix, name, progress) as (prefix, earlier):
        planner = planner_from_origin(request, prefix, progress, needs_spec=True)
    origin = origin_with_spec(prefix)
    path, notes = Path(planner.spec.file), list(earlier)
    kind = planner.spec.kind
    if part and kind != "pyproject":
        raise Refusal.of(
            Code.USAGE, f"{path} has no {part.kind}s: only a pyproject.toml has.", f"Leave out {part}."
        )
    if path.is_dir() or path.name in ("setup.py", "setup.cfg"):
        write = command(
            "conda", "gpuenv", "init", "--from", planner.spec.folder, *["--adapt"] * origin.options.adapt
        )
        follow = command("conda", "gpuenv", "update", "-p", prefix, "-f", "spec.toml")
        hint = f"Write a spec with {write}, switch to it with {follow}, and run this command again."
        raise Refusal.of(Code.INVALID_FILE, f"{path} has no list of packages to edit.", hint)
    if kind not in (*_EDITORS, "pyproject") or not is_writable(path):
        reason = "a list that conda wrote" if is_writable(path) else "read-only for you"
        switch = ["-f", prefix / SPEC_COPY, *(["--adapt"] if origin.options.adapt else [])]
        update = ("conda", "gpuenv", "update", "-p", prefix)
        hint = f"Either\n- {verb} {', '.join(map(quoted, packages))} there yourself, and run "
        hint += f"{command(*update)}\n- or switch to the environment's own copy with "
        hint += f"{command(*update, *switch)}, and run this command again"
        raise Refusal.of(Code.INVALID_FILE, f"{path} is {reason}, so it is not edited.", hint)
    if origin.file and path == prefix / SPEC_COPY:
        notes.append(note(f"{origin.file} has gone. From now on the environment's spec is its own copy."))
    content = path.read_bytes()
    if kind == "pyproject":
        editor: Editor = PyprojectEditor(content, path, **({part.kind: part.name} if part else {}))
    else:
        editor = _EDITORS[kind](content, path)
    return OwnSpec(prefix, origin, planner, path, content, editor, notes, part)


def one_part(extra: str | None, group: str | None) -> PartName | None:
    if extra and group:
        raise Refusal.of(Code.USAGE, "A package goes into an extra or into a group.", "Give one of them.")
    name = extra or group
    if name and not re.fullmatch(r"[a-z0-9]([\w.-]*[a-z0-9])?", name, re.I | re.ASCII):
        raise Refusal.of(
            Code.USAGE, f"{quoted(name)} cannot be a name.", "Use ASCII letters, digits and `-`."
        )
    return next(iter(part_names(filter(None, [extra]), filter(None, [group]))), None)
