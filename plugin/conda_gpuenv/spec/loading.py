"""Make a Spec of what a file holds, or of a recipe."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.models.findings import Refusal, errors
from conda_gpuenv.models.spec import ReadOptions, Spec
from conda_gpuenv.spec.flags import apply_flags, with_absolute_paths
from conda_gpuenv.spec.folders import environment_name, project_folder
from conda_gpuenv.spec.merging import CHANNELS
from conda_gpuenv.spec.problems import MAX_FINDINGS, invalid
from conda_gpuenv.spec.ranges import ANY, specifier
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.kinds import KINDS, require_no_extras
from conda_gpuenv.spec.readers.pyproject import required_python
from conda_gpuenv.spec.recipes.locations import OnDisk
from conda_gpuenv.spec.recipes.lookup import Recipe, RecipeFinder
from conda_gpuenv.spec.resolving import Resolved, build_spec, concealed_options, resolve

NO_FLAGS = ReadOptions()


def spec_of(
    path: Path, contents: FileContents, options: ReadOptions, *, recipe_sources: Iterable[str], offline: bool
) -> Spec:
    """Merge a file's recipes in, and apply the flags."""
    if faults := errors(contents.findings):
        raise Refusal(*faults[:MAX_FINDINGS])
    finder = RecipeFinder(recipe_sources, offline=offline)
    location = OnDisk(Path(os.path.abspath(path)))
    folder = location.path.parent
    resolved = resolve(finder, Recipe(location, "", has_siblings=False), contents.tables, folder)
    spec = _build(resolved, options, str(path), folder, adds_channels=contents.adds_channels)
    if options.python and contents.kind == "pyproject":  # the flag chooses among those that the project takes
        spec = replace(
            spec, python=",".join(filter(None, (spec.python, specifier(required_python(folder) or ANY))))
        )
    if contents.kind == "requirements" and not (spec.pip or contents.survey):
        raise invalid(path, "it lists no packages", KINDS)
    # A file with no name that was written for us stands for the active environment, as it does for conda.
    if contents.names_folder or contents.kind == "pyproject" or not contents.is_ours:
        name = environment_name(
            spec.name or "", contents.survey.root if contents.survey else project_folder(path)
        )
        spec = replace(spec, name=name, has_default_name=not spec.name)
    return replace(
        spec,
        kind=contents.kind,
        hashes=contents.hashes,
        project=contents.project,
        relative_paths=(*spec.relative_paths, *([folder] if contents.project else [])),
        inferred=contents.inferred,
        survey=contents.survey,
        findings=(*contents.findings, *spec.findings, *finder.findings),
    )


def load_recipe(
    name: str, options: ReadOptions = NO_FLAGS, *, recipe_sources: Iterable[str] = (), offline: bool = False
) -> Spec:
    """Read a recipe, given by name, path or URL, as a spec of its own."""

    finder = RecipeFinder(recipe_sources, offline=offline)
    recipe = finder.find(name, "--recipe")
    require_no_extras(options, recipe.label)
    resolved = resolve(finder, recipe, recipe.tables(), Path.cwd())
    spec = _build(resolved, options, f"the recipe {recipe.label}", Path.cwd(), is_recipe=True)
    return replace(spec, name=spec.name or recipe.name, findings=(*spec.findings, *finder.findings))


def _build(
    resolved: Resolved,
    options: ReadOptions,
    file: str,
    folder: Path,
    *,
    is_recipe: bool = False,
    adds_channels: bool = False,
) -> Spec:

    if options.channels and not any(setting.key == CHANNELS for setting in resolved.settings):
        adds_channels = True
    settings, notes = apply_flags(resolved.settings, options, folder)
    spec = build_spec(replace(resolved, settings=settings), file, folder, is_recipe=is_recipe)
    return replace(
        spec,
        sources=replace(spec.sources, adds_channels=adds_channels and not options.override_channels),
        findings=(*spec.findings, *notes),
        options=concealed_options(with_absolute_paths(options)),
    )
