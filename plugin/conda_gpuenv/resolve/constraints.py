"""All that steers one attempt: what is required, and what the attempts before it have taught."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.constraints import Constraint
from conda_gpuenv.models.plan import CondaPackage, PipPackage
from conda_gpuenv.resolve.conflicts import Conflict
from conda_gpuenv.resolve.requirements import Requirements

if TYPE_CHECKING:
    from conda_gpuenv.resolve.adapt.pins import Change, Pin

Files = tuple[str, ...]  # the identities of one build's files


@dataclass(frozen=True)
class Selection:
    """What the pip dependencies resolve to when nothing but the frameworks' versions restricts them."""

    python: str = ""  # a series
    versions: Mapping[str, Version] = field(default_factory=dict)  # stubs too
    packages: tuple[PipPackage, ...] = ()

    def version_of(self, framework: Framework) -> Version | None:
        chosen = [self.versions[name] for name in framework.distributions if name in self.versions]
        return Version(min(chosen).base_version) if chosen else None


@dataclass(frozen=True)
class Constraints:
    start: Requirements  # the spec with its loosened pins
    required: Requirements  # that, and what its packages turned out to need
    loosened: Mapping[Pin, Change] = field(default_factory=dict)
    limits: tuple[Constraint, ...] = ()  # from the catalog, scans, builds and imports
    may_warn: bool = True  # take a build that runs on the card only with a warning

    # What the solvers chose, before any build was:
    conda_alone: tuple[CondaPackage, ...] | None = None
    selection: Selection | None = None
    may_select: bool = True  # false once uv has found no selection
    packages: tuple[Build, ...] = ()  # the other GPU packages, which the builds must suit
    guesses: frozenset[Build] = frozenset()  # measured releases that have stood in for later ones
    may_guess: bool = True
    with_extras: frozenset[str] = frozenset()  # conda's packages that a wheel asks for with an extra

    system: Mapping[str, Constraint] = field(default_factory=dict)  # what wheels expect of the system

    # Source packages:
    only_binary: frozenset[str] = frozenset()
    may_compile: frozenset[str] = frozenset()  # although they have wheels for other Pythons
    unbuildable: frozenset[str] = frozenset()

    # What has failed:
    struck_sets: Mapping[tuple[Files, ...], Conflict] = field(default_factory=dict)
    exhausted: frozenset[Files] = frozenset()  # builds that the best set has had to pass over

    # For the present set of builds alone:
    struck_pythons: frozenset[str] = frozenset()
    struck_providers: int = 0
    bounds: Mapping[str, SpecifierSet] = field(default_factory=dict)  # what wheels need of conda's packages
