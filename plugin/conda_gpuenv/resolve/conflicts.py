"""Why an attempt gave no plan, as a value. The loop decides by its fields, and never by its wording."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from conda_gpuenv.catalog.rules import driver_needed
from conda_gpuenv.models.constraints import Constraint, Origin, comparable
from conda_gpuenv.models.findings import Code, Finding, errors
from conda_gpuenv.models.plan import NoSolution
from conda_gpuenv.models.versions import numbers

PYTHON = "python"
# The origins that another set of builds would change.
CHOSEN = (Origin.FRAMEWORK, Origin.CUDA, Origin.CATALOG, Origin.CONDA)
# From the fault that is easiest to put right to the hardest.
_EFFORT = (Code.DRIVER_TOO_OLD, Code.GLIBC_TOO_OLD, Code.BROKEN_BUILD, Code.GPU_UNSUPPORTED, Code.CPU_BUILD)


class Kind(Enum):
    INCOMPLETE = auto()  # the solved packages need more than the constraints hold
    BUILDS = auto()  # the rules leave no set of builds
    WARNING = auto()  # the best set runs on the card only with a warning
    PACKAGE = auto()  # a GPU package suits no set of builds
    CARD = auto()  # no release of a listed package runs on the card
    PROVIDER = auto()  # a source of NVIDIA's libraries lacks one
    FILES = auto()  # the chosen builds have no usable file, or do not suit the solved packages
    CONDA = auto()  # conda finds no solution
    WHEELS = auto()  # uv finds none
    SOURCE = auto()  # a source package fails to give its requirements


@dataclass(frozen=True)
class Conflict:
    kind: Kind
    findings: tuple[Finding, ...] = ()  # for people, the main cause first
    packages: frozenset[str] = frozenset()  # as `comparable` spells them; Python too, where it takes part
    asked: tuple[Constraint, ...] = ()  # the constraints on those packages
    version: str = ""  # of the source package that failed

    @property
    def is_from_a_solver(self) -> bool:
        return self.kind in (Kind.CONDA, Kind.WHEELS, Kind.SOURCE)

    def names(self, *names: str) -> bool:
        return not self.packages.isdisjoint(map(comparable, names))

    def involves(self, *origins: Origin) -> bool:
        return any(constraint.origin in origins for constraint in self.asked)


class Unsolvable(NoSolution):
    """Carries a conflict out of a solver or a step."""

    def __init__(self, conflict: Conflict) -> None:
        super().__init__(*conflict.findings)
        self.conflict = conflict


def distance(findings: Sequence[Finding]) -> tuple[object, ...]:
    """How far a build is from working. One that the spec rules out is farther than any that it admits."""
    codes = {finding.code for finding in errors(findings)}
    efforts = sorted((_EFFORT.index(code) for code in codes if code in _EFFORT), reverse=True)
    driver = numbers(driver_needed(findings))
    return (Code.UNSATISFIABLE in codes, Code.CPU_BUILD in codes, len(efforts), efforts, driver)
