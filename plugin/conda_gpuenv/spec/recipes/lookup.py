"""Finding recipes by name, path or URL, and following what they extend."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conda_gpuenv.catalog.frameworks import framework_named
from conda_gpuenv.models.findings import Finding, Refusal, warning
from conda_gpuenv.spec.documents import parse_toml
from conda_gpuenv.spec.fields import canonical_key
from conda_gpuenv.spec.problems import choices, invalid, quoted
from conda_gpuenv.spec.recipes.added import added_sources
from conda_gpuenv.spec.recipes.locations import SUFFIX, InGit, Location, OnDisk, OnWeb, is_address, locate
from conda_gpuenv.spec.recipes.remote import Remote
from conda_gpuenv.spec.schema import validate

MAX_DEPTH = 32
MAX_RECIPES = 256
BUILT_IN = "built-in"

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds the recipes inside the package; a checkout has them at its root.
_SHIPPED = OnDisk(next(filter(Path.is_dir, [_PACKAGE / "recipes"]), _PACKAGE.parents[1] / "recipes"))
_NOT_RECIPES = ("pyproject.toml", "pixi.toml", "ruff.toml", "Cargo.toml")


@dataclass(frozen=True)
class Recipe:
    location: Location
    text: str
    has_siblings: bool = True  # the names that it extends are looked up beside it first

    @property
    def name(self) -> str:
        return _name_of(self.location.filename)

    @property
    def folder(self) -> Location:
        return self.location.join("..")

    @property
    def is_built_in(self) -> bool:
        return self.folder == _SHIPPED

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.location, OnDisk)

    @property
    def label(self) -> str:
        return f"{self.name} ({BUILT_IN})" if self.is_built_in else str(self.location)

    @property
    def sha256(self) -> str:
        """The hash of the text as UTF-8 with LF line ends, so that a checkout on Windows agrees."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    def tables(self) -> dict[str, Any]:
        return validate(parse_toml(self.text, self.location), self.location)


def _name_of(filename: str) -> str:
    return canonical_key(filename).removesuffix(SUFFIX)


def _is_name(reference: str) -> bool:
    return bool(re.fullmatch(r"\w[\w .+-]*", reference)) and not reference.lower().endswith(SUFFIX)


class RecipeFinder:
    """Finds recipes in the added sources, then in .condarc's, then among the built-in ones."""

    def __init__(self, configured: Iterable[str] = (), *, offline: bool = False) -> None:
        self._configured = tuple(configured)
        self._remote = Remote(offline=offline)
        self._unreachable: dict[Location, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        """Warnings about sources that could not be read."""
        skipped = self._unreachable.values()
        return [*self._remote.findings, *(warning(f.code, f.message, f.hint) for f in skipped)]

    def recipes(self) -> Iterator[Recipe]:
        """Yield every recipe, in the order in which a name is looked up."""
        for source in self._sources():
            yield from self._readable_recipes(source, None)

    def built_in(self) -> Iterator[Recipe]:
        return self.recipes_in(_SHIPPED)

    def recipes_in(self, source: Location, name: str | None = None) -> Iterator[Recipe]:
        for location in self._files_in(source, name):
            is_wanted = name in (None, _name_of(location.filename))
            if is_wanted and (text := location.read(self._remote)) is not None:
                yield Recipe(location, text)

    def find(self, reference: str, where: str, parent: Recipe | None = None) -> Recipe:
        """Return the recipe that a name, path or URL in `parent` refers to. `where` starts an error."""
        if _is_name(reference):
            return self._named(reference, where, parent)
        location = _resolve(reference, where, parent)
        text = location.read(self._remote)
        if text is None:
            cure = "Paths start at the file that names them. In a repository, write git+URL@REF#PATH.toml."
            raise invalid(where, f"there is no recipe at {location}", cure)
        return Recipe(location, text, has_siblings=not isinstance(location, OnDisk))

    def ancestors(self, file: Recipe, tables: dict[str, Any]) -> list[tuple[Recipe, dict[str, Any]]]:
        """Return each recipe that `file` extends, once, with its tables. Earlier ones override later ones."""
        done: dict[Location, tuple[Recipe, dict[str, Any]]] = {}

        def visit(chain: Sequence[Recipe], extends: Iterable[str]) -> None:
            where = f"{chain[-1].label}: extends"
            for reference in extends:
                recipe = self.find(reference, where, chain[-1])
                if recipe.location in done:
                    continue
                _check_chain(chain, recipe, len(done), where)
                own = recipe.tables()
                visit([*chain, recipe], own.get("extends", ()))
                done[recipe.location] = (recipe, own)

        visit([file], tables.get("extends", ()))
        return list(reversed(done.values()))

    def _sources(self) -> list[Location]:
        return list(dict.fromkeys([*map(locate, (*added_sources(), *self._configured)), _SHIPPED]))

    def _files_in(self, source: Location, name: str | None) -> list[Location]:
        if source.filename.lower().endswith(SUFFIX):
            return [source]
        if isinstance(source, OnWeb) and name:  # many servers list no folders
            return [source.join(name + SUFFIX)]
        if isinstance(source, OnDisk) and source != _SHIPPED and not os.path.isdir(source.path):
            raise invalid(source, "this recipe source is not there", "Restore it, or take it off the list.")
        folders = [source] if isinstance(source, OnWeb) else [source.join("recipes"), source]
        return [
            folder.join(filename)
            for folder in folders
            for filename in sorted(folder.filenames(self._remote), key=_name_of)
            if filename not in _NOT_RECIPES and not filename.startswith(".")
        ]

    def _readable_recipes(self, source: Location, name: str | None) -> Iterator[Recipe]:
        if source not in self._unreachable:
            try:
                yield from self.recipes_in(source, name)
            except Refusal as refusal:
                self._unreachable[source] = refusal.findings[0]

    def _named(self, reference: str, where: str, parent: Recipe | None) -> Recipe:
        sources = [*([parent.folder] if parent and parent.has_siblings else []), *self._sources()]
        name = canonical_key(reference)
        found = (recipe for source in sources for recipe in self._readable_recipes(source, name))
        # A team's `paddle` may extend the `paddle` that it hides.
        itself = None
        for recipe in found:
            if parent is None or recipe.location != parent.location:
                return recipe
            itself = recipe
        if framework := framework_named(name):
            for recipe in self.built_in():
                if framework_named(recipe.name) is framework:
                    return recipe
        if itself:
            return itself
        raise self._missing(reference, where, parent)

    def _missing(self, name: str, where: str, parent: Recipe | None) -> Refusal:
        causes = list(self._unreachable.values())
        cure = choices(name, sorted({recipe.name for recipe in self.recipes()}))
        beside = _resolve(name + SUFFIX, where, parent)
        if isinstance(beside, OnDisk) and os.path.isfile(beside.path):
            cure = f'For the file of that name, write "./{name}{SUFFIX}".'
        return Refusal(*causes, *invalid(where, f"there is no recipe named {quoted(name)}", cure).findings)


def _resolve(reference: str, where: str, parent: Recipe | None) -> Location:
    is_relative = not (is_address(reference) or os.path.isabs(reference) or reference.startswith("~"))
    if parent and is_relative:
        return parent.folder.join(reference.replace("\\", "/"))
    location = locate(reference)
    if parent and _is_on_this_machine(location) and not _is_on_this_machine(parent.location):
        problem = f"a remote recipe cannot extend {quoted(reference)}, which is on this machine"
        raise invalid(where, problem, "Use a name, a relative path or a URL.")
    return location


def _is_on_this_machine(location: Location) -> bool:
    return isinstance(location, OnDisk) or (isinstance(location, InGit) and location.url.startswith("file:"))


def _check_chain(chain: Sequence[Recipe], recipe: Recipe, count: int, where: str) -> None:
    if any(link.location == recipe.location for link in chain):
        cycle = " -> ".join(link.name for link in (*chain, recipe))
        raise invalid(where, f"the recipes form a cycle ({cycle})", "Remove one of these `extends`.")
    if len(chain) > MAX_DEPTH or count >= MAX_RECIPES:
        problem = f"recipes may be {MAX_DEPTH} deep and {MAX_RECIPES} in all, and these go past that"
        raise invalid(where, problem, "Fold some of them into one.")
