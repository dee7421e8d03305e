"""What `add` and `remove` do to a spec's entries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from conda_gpuenv.api._pipeline.edits.own_spec import OwnSpec
from conda_gpuenv.api._pipeline.holding import installed_lock
from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.credentials import URL_IN_REQUIREMENT, conceal
from conda_gpuenv.indexes.network import local_path
from conda_gpuenv.models.findings import Code, Refusal, note, redact
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.resolve.placement import Placement, from_pypi
from conda_gpuenv.resolve.pypi_names import pypi_name
from conda_gpuenv.spec.copying import absolute
from conda_gpuenv.spec.entries import Entry, entries_of, main_framework, parse_package, same_package
from conda_gpuenv.spec.merging import COMPONENTS, CONDA, FRAMEWORKS, PIP, PYTHON
from conda_gpuenv.spec.problems import BadValue, choices, quoted
from conda_gpuenv.spec.ranges import ANY
from conda_gpuenv.spec.requirements import is_url, parse_pip, path_from, pip_name, project_path
from conda_gpuenv.wording import command

_PLACES = {CONDA: "conda", PIP: "PyPI", FRAMEWORKS: "frameworks", COMPONENTS: "CUDA", PYTHON: "conda"}
_IN_A_PART = "If it is in an extra or a group, name that with --extra or --group."


@dataclass(frozen=True)
class Edit:
    action: Literal["add", "change", "keep", "remove"]
    entry: Entry
    reason: str = ""  # why conda or PyPI was chosen, where the choice was ours

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def place(self) -> str:
        return _PLACES[self.entry.key]

    def to_json(self) -> dict[str, str]:
        entry = self.entry
        described = {"name": redact(entry.name), "key": ".".join(entry.key), "value": redact(entry.value)}
        return {"action": self.action, **described, "reason": self.reason}


def parse_packages(packages: Sequence[str], *, pip: bool) -> list[Entry]:
    if isinstance(packages, str) or not packages:
        raise Refusal.of(Code.USAGE, "A list of one or more packages must be given.")
    try:
        return [parse_package(text, pip=pip) for text in dict.fromkeys(packages)]
    except BadValue as error:
        raise Refusal.of(Code.USAGE, f"{error.problem}.", error.cure) from None


def adding(wanted: Entry, own: OwnSpec, placement: Placement, *, pip: bool) -> Iterator[Edit]:
    """Put `wanted` into the editor, and yield what that did."""
    editor, wanted = own.editor, _as_written(wanted, own)
    present = _matching(wanted, editor.entries(), own)
    # A project's dependencies, extras and groups each stand alone.
    stands_alone = present or own.planner.spec.kind == "pyproject"
    inherited = [] if stands_alone else _matching(wanted, list(entries_of(own.planner.spec)), own)
    # A plain name that the spec has under one of these keys stays there, and only its version changes.
    staying = [PIP, FRAMEWORKS, PYTHON] if pip else [PIP, FRAMEWORKS, PYTHON, CONDA]
    if not wanted.key and not wanted.value and not pip:
        staying.append(COMPONENTS)  # which have no version
    if not wanted.key and (known := [entry for entry in present or inherited if entry.key in staying]):
        for old in known:
            new = old.with_version(wanted.value) if wanted.value else old
            new = replace(new, source="pypi") if pip and new.key == FRAMEWORKS else new
            if new != old and present:
                editor.change(old, new)
            elif new != old:
                editor.add(new := editor.native(new))  # the file's own entry overrides its recipe's
            yield Edit("keep" if new == old else "change", new)
        return
    new, reason = (
        (wanted, "") if wanted.key else _placed(wanted, placement, pip=pip, lists_conda=editor.lists_conda)
    )
    new = editor.native(new)
    # A line such as jax[cuda12] or pytorch::pytorch refines a framework, which stays.
    replaced = [entry for entry in present or inherited if entry.key not in (FRAMEWORKS, PYTHON, COMPONENTS)]
    same = next((entry for entry in present if entry.key == new.key), None)
    for old in replaced:
        if old in present and old != same:
            editor.remove(old)
        if old.key != new.key:
            yield Edit("remove", old)
    if same is None:
        editor.add(new)
        yield Edit("add", new, reason)
    elif same != new:
        editor.change(same, new)
        yield Edit("change", new, reason)
    else:
        yield Edit("keep", new, reason)


def _placed(wanted: Entry, placement: Placement, *, pip: bool, lists_conda: bool) -> tuple[Entry, str]:
    """The entry for a name that the spec does not have yet, and the reason if the choice was ours."""
    name, version = wanted.name, wanted.value or ANY
    if name.lower() == "python":
        return Entry(PYTHON, "python", version), ""
    if framework := main_framework(name):
        return Entry(FRAMEWORKS, framework, version, "pypi" if pip else ""), ""
    info = classify(name)
    if name.lower() in components() and version == ANY and not pip:
        return Entry.item(COMPONENTS, name.lower()), ""
    if pip or not lists_conda or "+" in version or (info and info.family):
        return from_pypi(name, version), ""
    return placement.choose(name, version)


def removing(wanted: Entry, own: OwnSpec) -> Iterator[Edit]:
    """Take `wanted` out of the editor, and yield what that did."""
    wanted, everything = _as_written(wanted, own), list(entries_of(own.planner.spec))
    present = _matching(wanted, own.editor.entries(), own) or _by_location(wanted.name, own)
    for entry in present:
        own.editor.remove(entry)
    found = present or (
        [] if own.part else _matching(wanted, everything, own)
    )  # `require_gone` refuses a recipe's
    if not found:
        hint = "A package that another needs goes with that one. Remove one that you installed by hand with "
        hint += f"conda or pip. {choices(wanted.name, [entry.name for entry in everything])}"
        if own.planner.spec.kind == "pyproject" and not own.part:
            hint += f" {_IN_A_PART}"
        under = f" in the {own.part.kind} {own.part.name}" if own.part else ""
        raise Refusal.of(Code.INVALID_SPEC, f"{own.path} does not list {quoted(wanted.name)}{under}.", hint)
    yield from (Edit("remove", entry) for entry in found)


def require_gone(edits: Sequence[Edit], spec: Spec) -> None:
    """Refuse if the edited spec still inherits an entry that was to leave it."""
    inherited = {(entry.key, entry.name) for entry in entries_of(spec)}
    inherited -= {(edit.entry.key, edit.name) for edit in edits if edit.action != "remove"}
    for edit in edits:
        if (edit.entry.key, edit.name) not in inherited:
            continue
        if edit.name in map(pip_name, spec.options.with_packages):
            update = command("conda", "gpuenv", "update", "-f", spec.file)
            hint = f"Run {update} on the environment without it."
            raise Refusal.of(Code.INVALID_SPEC, f"{edit.name} was added with --with.", hint)
        if not spec.recipes:
            hint = (
                _IN_A_PART
                if spec.kind == "pyproject"
                else "Take it out there, and run `conda gpuenv update`."
            )
            message = (
                f"{edit.name} also comes from another table of {spec.file}, or a file that is read with it."
            )
            raise Refusal.of(Code.INVALID_SPEC, message, hint)
        recipes = ", ".join(recipe.name for recipe in spec.recipes)
        message = f"{edit.name} comes from a recipe that {spec.file} extends ({recipes})."
        hint = (
            "Others may use the recipe, so it is not edited. Take it out of `extends`, copy what you "
            "need from `conda gpuenv recipe show NAME` into the spec, and run `conda gpuenv update`."
        )
        raise Refusal.of(Code.INVALID_SPEC, message, hint)


def _matching(wanted: Entry, entries: list[Entry], own: OwnSpec) -> list[Entry]:
    def project(entry: Entry) -> str:
        return absolute(entry.value, own.path.parent).removeprefix("-e ").partition("[")[0]

    if wanted.key == PIP and project_path(wanted.value):
        return [entry for entry in entries if entry.key == PIP and project(entry) == project(wanted)]
    others = {pypi_name(wanted.name.lower())}  # such as opencv-python for opencv
    if framework := main_framework(wanted.name):
        others |= {wheel.name for wheel in frameworks()[framework].wheels}
    same = [entry for entry in entries if same_package(entry.name, wanted.name)]
    return same or [entry for entry in entries if entry.key == PIP and entry.name in others]


def _by_location(name: str, own: OwnSpec) -> list[Entry]:
    """The entries that give only the path or the URL from which the package `name` was installed."""
    name, lock = canonicalize_name(name), installed_lock(own.prefix)
    urls = [p.url for plan in (lock.plans() if lock else ()) for p in plan.pip if p.name == name and p.url]
    if wheel := Environment(own.prefix).wheels.get(name):
        urls.append(wheel.direct_url.get("url", ""))
    unnamed = [entry for entry in own.editor.entries() if entry.key == PIP and not parse_pip(entry.value)]
    return [
        entry
        for entry in unnamed
        if _location(absolute(entry.value, own.path.parent)) in map(_location, urls)
    ]


def _location(line: str) -> str:
    """Without its extras, its branch and its fragment."""
    text = re.sub(r"^(-e )?(git\+)?|\[[^/]*\]$|#.*", "", line)
    if is_url(text):
        text = re.sub(r"(://[^/]*/[^@]*)@.*", r"\1", redact(text))
    path = local_path(text) if is_url(text) else Path(text)
    return os.path.realpath(path) if path and text else text


def _as_written(entry: Entry, own: OwnSpec) -> Entry:
    """The entry as the spec will hold it: a path starts at the spec, and a URL has no credentials."""
    if entry.key == PIP and (path := project_path(entry.value)):
        found = Path(absolute(os.path.expanduser(path), Path.cwd()))
        is_relative = not own.is_copy and not os.path.isabs(os.path.expanduser(path))
        written = path_from(own.path.parent, found) if is_relative else str(found)
        return Entry.item(PIP, entry.value.removesuffix(path) + written)
    public = URL_IN_REQUIREMENT.sub(lambda url: conceal(url[0]), entry.value)
    if public == entry.value:
        return entry
    hint = "Write ${NAME} in their place and set that variable, or keep them in .netrc."
    own.notes.append(note(f"The credentials in {quoted(public)} are left out of the spec.", hint))
    return Entry.item(entry.key, public)
