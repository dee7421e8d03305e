"""A plan: every package of one environment, for one machine. It holds no credentials."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from conda_gpuenv.models.build import Build
from conda_gpuenv.models.constraints import Constraint
from conda_gpuenv.models.findings import Finding, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.spec import Inference
from conda_gpuenv.models.versions import numbers


def spec_name(spec: str) -> str:
    """The package that a match spec names."""
    return re.split(r"[\s=<>!~\[]", spec.rpartition("::")[2], maxsplit=1)[0]


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    build: str
    build_number: int
    channel: str  # its name where conda's configuration gives it one, else its URL
    subdir: str
    filename: str
    sha256: str = ""
    md5: str = ""
    size: int = 0
    depends: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    noarch: str = ""  # "python", "generic" or empty
    url: str = ""  # empty in a plan read from a lock

    @property
    def needs_python(self) -> bool:
        return "python" in map(spec_name, self.depends)

    def lower_bound(self, name: str) -> str | None:
        """The oldest version of `name` that `depends` accepts."""
        bounds = [re.match(rf"{name} (?:>=|==?)?(\d+(?:\.\d+)*)", spec) for spec in self.depends]
        return max((bound[1] for bound in bounds if bound), key=numbers, default=None)


@dataclass(frozen=True)
class PipPackage:
    name: str  # normalised
    version: str
    kind: Literal["wheel", "sdist", "git", "directory", "editable"] = "wheel"
    filename: str = ""
    sha256: str = ""  # empty until the fetch where the index gives none
    size: int = 0
    # A file's URL, empty in a plan read from a lock unless `origin` is "url".
    # For git, "git+URL@COMMIT"; for a directory, its absolute path.
    url: str = ""
    origin: str = "index"  # "index", "url", or a vendor's key and path such as "pytorch/cu126"
    ref: str = ""  # for git, the branch or tag that was asked for, or "HEAD"; empty if that is not known
    in_place: bool = False  # an editable that is only compiled, by `setup.py build_ext --inplace`
    optional: bool = False  # the failure of its build is a warning

    @property
    def is_folder(self) -> bool:
        return self.kind in ("directory", "editable")


@dataclass(frozen=True)
class Rejection:
    build: Build
    finding: Finding

    def to_json(self) -> dict[str, Any]:
        cause = self.finding.to_json()
        return {
            "framework": self.build.package,
            "version": self.build.version,
            "source": self.build.source,
            "cuda": self.build.cuda,
            "code": cause["code"],
            "message": cause["message"],
        }


@dataclass(frozen=True)
class Adaptation:
    """A pin of the file that `--adapt` did not keep."""

    name: str
    asked: str
    chosen: str | None  # None where the package was left out
    reason: str

    def __str__(self) -> str:
        asked = f"{self.name}{' ' if self.asked[:1].isdigit() else ''}{self.asked}"
        return f"{asked} becomes {self.chosen}" if self.chosen else f"{asked} is left out"


@dataclass(frozen=True)
class Plan:
    target: Machine
    python: str
    cuda: str | None  # None in a CPU plan
    cudnn: str | None
    frameworks: Mapping[str, Build]
    conda: tuple[CondaPackage, ...]
    pip: tuple[PipPackage, ...] = ()
    requested: tuple[str, ...] = ()  # match specs for conda's history
    pins: tuple[str, ...] = ()  # match specs for conda-meta/pinned
    components: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    cudnn_build: Build | None = None
    rejected: tuple[Rejection, ...] = ()
    findings: tuple[Finding, ...] = ()  # warnings and notes
    adapted: tuple[Adaptation, ...] = ()
    constraints: tuple[Constraint, ...] = ()  # all that the solvers were given; a lock keeps none
    inferred: tuple[Inference, ...] = ()

    @property
    def builds(self) -> list[Build]:
        """The frameworks', then cuDNN's where it comes as a package."""
        return [*self.frameworks.values(), *([self.cudnn_build] if self.cudnn_build else [])]

    @property
    def packages(self) -> tuple[CondaPackage | PipPackage, ...]:
        return (*self.conda, *self.pip)

    @property
    def unhashed(self) -> set[str]:
        """The packages for whose files the index gave no hash."""
        return {package.name for package in self.packages if package.filename and not package.sha256}

    @property
    def download_bytes(self) -> int:
        return sum(package.size for package in self.conda) + sum(package.size for package in self.pip)

    @property
    def nvcc(self) -> str | None:
        """The version of the planned CUDA compiler."""
        return next((p.version for p in self.conda if p.name in ("cuda-nvcc", "cudatoolkit-dev")), None)

    def to_json(self) -> dict[str, Any]:
        gpus = [str(capability) for capability in self.target.capabilities]
        conda = [
            {"name": p.name, "version": p.version, "build": p.build, "manager": "conda"} for p in self.conda
        ]
        pip = [{"name": p.name, "version": p.version, "build": "", "manager": "pip"} for p in self.pip]
        return {
            "target": self.target.to_json(),
            "python": self.python,
            "cuda": self.cuda,
            "cudnn": self.cudnn,
            "download_bytes": self.download_bytes,
            "frameworks": {
                name: {"version": build.version, "source": build.source, "evidence": build.evidence}
                for name, build in self.frameworks.items()
            },
            "toolchain": {"nvcc": self.nvcc, "gpus": gpus} if self.nvcc else None,
            "adapted": [asdict(adaptation) for adaptation in self.adapted],
            "inferred": [inference.to_json() for inference in self.inferred],
            "packages": conda + pip,
            "rejected": [rejection.to_json() for rejection in self.rejected],
        }


@dataclass(frozen=True)
class Preferences:
    """What a lock or an environment already holds. A new plan keeps as much of it as it can."""

    frameworks: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # version and source
    cuda: str | None = None
    conda: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # version and build
    pip: Mapping[str, str] = field(default_factory=dict)  # version
    pins: tuple[str, ...] = ()
    at_most: bool = False  # they are another target's, so failing its frameworks, earlier ones come first
    git: tuple[PipPackage, ...] = ()  # each keeps its commit for as long as its `ref` is asked for
    are_settled: bool = False  # installed or locked, so keeping them needs no word from a channel or an index

    @classmethod
    def from_plan(cls, plan: Plan) -> Preferences:
        return cls(
            {name: (build.version, build.source) for name, build in plan.frameworks.items()},
            plan.cuda,
            {package.name: (package.version, package.build) for package in plan.conda},
            {package.name: package.version for package in plan.pip},
            git=tuple(package for package in plan.pip if package.kind == "git"),
        )


class NoSolution(Refusal):
    """One choice of builds fails. Unlike other refusals, it leaves the next choice to be tried."""
