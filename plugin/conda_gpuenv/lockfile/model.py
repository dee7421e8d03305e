"""What a lock holds, in whichever format it is stored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from conda_gpuenv.lockfile.fingerprints import fingerprint
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import ReadOptions, SourceSettings, Spec


class PartName(NamedTuple):
    """An extra or a dependency group of a project."""

    kind: Literal["extra", "group"]
    name: str

    def __str__(self) -> str:
        return f"--{self.kind} {self.name}"


@dataclass(frozen=True)
class Part:
    """The project together with one extra or group."""

    spec_sha256: str
    targets: Mapping[str, Plan]  # without those for which it has no plan


@dataclass(frozen=True)
class Reading:
    """What a lock was written from."""

    spec: Path | None  # None for a recipe or a pipe
    options: ReadOptions
    cpu: bool


@dataclass(frozen=True)
class Lock:
    spec_sha256: str
    targets: Mapping[str, Plan]
    name: str | None = None
    recipes: Mapping[str, str] = field(default_factory=dict)  # name → sha256
    sources: SourceSettings = field(default_factory=SourceSettings)  # the spec's own, less credentials
    reading: Reading | None = None  # None in format 1, which also lacks the fields below
    folders: Mapping[str, str] = field(
        default_factory=dict
    )  # a package → the hash of what its folder declares
    parts: Mapping[PartName, Part] = field(default_factory=dict)

    @property
    def variables(self) -> Mapping[str, str]:
        """The spec's, which every plan shares."""
        return next(iter(self.targets.values())).variables

    def plans(self) -> Iterator[Plan]:
        """The targets', and then the parts'."""
        yield from self.targets.values()
        for part in self.parts.values():
            yield from part.targets.values()

    def fits(self, spec: Spec) -> bool:
        return any(self.spec_sha256 == fingerprint(spec, cpu=cpu) for cpu in (False, True))


def make_lock(spec: Spec, plans: Mapping[str, Plan], *, cpu: bool, file: Path | None = None) -> Lock:
    sources = replace(spec.sources, channels=(), adds_channels=False, vendor_indexes=None)
    recipes = {recipe.name: recipe.sha256 for recipe in spec.recipes}
    return Lock(
        fingerprint(spec, cpu=cpu), plans, spec.name, recipes, sources, Reading(file, spec.options, cpu)
    )
