"""Add a project's own package to its spec: what it depends on, and how it is installed."""

from __future__ import annotations

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.project import needs
from conda_gpuenv.project.choosing import Choice
from conda_gpuenv.project.instructions import Instructions
from conda_gpuenv.project.listed import OwnPackage, merge_file, package_contents
from conda_gpuenv.project.outline import Outline
from conda_gpuenv.project.own_builds import compiles
from conda_gpuenv.project.tree import join
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.kinds import read_contents
from conda_gpuenv.spec.requirements import split_marker


def with_told_extras(
    outline: Outline, instructions: Instructions, package: OwnPackage, options: ReadOptions
) -> ReadOptions:
    """The extras on the first line that installs the package. Later lines are for some users only."""
    offered = set(map(canonicalize_name, package.extras))
    steps = [
        step for step in instructions.of("extra") if step.is_firm and canonicalize_name(step.value) in offered
    ]
    steps = [
        step for step in steps if step.value in ("all", "full") or not needs.NOT_FOR_USERS.search(step.value)
    ]
    if options.extras or not options.adapt:
        return options
    first = [
        step.line for step in instructions.of("folder") if step.is_firm and step.value == package.folder
    ][:1]
    told = [step for step in steps if step.line in first]
    for step in told:
        outline.infer(
            f"{package.name}[{step.value}]", "The instructions install this extra.", step.line.source
        )
    return replace(options, extras=tuple(step.value for step in told))


def merge_package(
    outline: Outline, package: OwnPackage, options: ReadOptions, text: str | None, choice: Choice
) -> FileContents:
    """Its dependencies are listed apart from its build if they can be, so that `--adapt` can move them."""
    tree, path = outline.tree, outline.tree.root / package.file
    lines = [
        s for s, folder in outline.folders() if folder == package.folder and not split_marker(s.value)[1]
    ]
    if not options.adapt and not package.file.endswith(".toml") and (lines or not choice.lists):
        contents = read_contents("", path, options)  # its build has the last word
        if not lines:
            merge_file(outline, package.file, contents)
        return contents
    extras = [extra for line in lines for extra in re.findall(r"[\w-]+", line.value.partition("[")[2])]
    extras = [extra for extra in extras if extra in package.extras]
    # A setup.py that cannot be read mostly opens the very file that has been read.
    is_covered = bool(
        choice.lists and package.name and not package.is_listed and not package.file.endswith(".toml")
    )
    package = replace(package, is_listed=package.is_listed or is_covered)
    contents = package_contents(tree, package, replace(options, extras=(*options.extras, *extras)), text)
    if contents.project:
        outline.settings = [setting for setting in outline.settings if setting not in lines]
    merge_file(outline, package.file, contents)
    is_alone = not (options.adapt or choice.lists)
    if not contents.project or (is_alone and path.parent == outline.folder):
        return contents
    if options.adapt or lines or not compiles(tree, package.folder):
        outline.build(
            contents.project,
            package.folder,
            "editable",
            optional=not is_alone and (options.adapt or not lines),
        )
        if options.adapt and compiles(tree, package.folder):
            outline.infer(
                contents.project, "Its compiled modules are built.", join(package.folder, "setup.py")
            )
    return replace(contents, project=None)
