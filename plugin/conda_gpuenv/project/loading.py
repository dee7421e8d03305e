"""Load a Spec from a project's folder, or from any one file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.models.findings import note
from conda_gpuenv.models.spec import ReadOptions, Spec
from conda_gpuenv.spec.claiming import is_ours
from conda_gpuenv.spec.documents import read_text
from conda_gpuenv.spec.loading import NO_FLAGS, spec_of
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.kinds import read_contents

_SPECS = ("spec.toml", "gpuenv.toml")


def read_project(
    path: Path, options: ReadOptions, text: str | None = None, *, allow_reserved: bool = False
) -> tuple[Path, FileContents]:
    """Return the leading file, and what it and the rest of its folder say. `text` stands in for that file."""
    path = file = Path(os.path.expanduser(path))
    if options.project_root and not path.is_dir():
        path = Path(os.path.normpath(path.parent / options.project_root))
    if path.is_dir():
        specs = [path / name for name in _SPECS if is_ours(str(path / name))]
        if not specs:
            from conda_gpuenv.project.survey import survey  # a single file needs none of it

            return survey(path, options, text, allow_reserved=allow_reserved)
        file = specs[0]
    contents = read_contents(
        read_text(file) if text is None else text, file, options, allow_reserved=allow_reserved
    )
    if file != path:
        contents = replace(contents, findings=(note(f"Read {file}."), *contents.findings), names_folder=True)
    return file, contents


def load_spec(
    path: str | os.PathLike[str],
    options: ReadOptions = NO_FLAGS,
    *,
    recipe_sources: Iterable[str] = (),
    offline: bool = False,
    text: str | None = None,
) -> Spec:
    """Read a file of any kind that docs/projects.md lists, or a folder."""
    file, contents = read_project(Path(path), options, text)
    root = contents.survey and Path(os.path.relpath(contents.survey.root, file.parent)).as_posix()
    options = replace(options, project_root=root or None)
    spec = spec_of(file, contents, options, recipe_sources=recipe_sources, offline=offline)
    if spec.survey and not file.exists():  # the folder has no file, and stands for itself
        spec = replace(spec, file=str(spec.survey.root))
    if options.adapt and spec.survey and spec.day:
        from conda_gpuenv.project.repository import with_commits_of

        return with_commits_of(spec, spec.day, offline=offline)
    return spec
