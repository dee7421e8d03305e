"""What a call is asked for, and what every call gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from conda_gpuenv.models.findings import Code, Finding, Refusal, errors
from conda_gpuenv.models.spec import ReadOptions, TargetSpec, as_tuple
from conda_gpuenv.settings import Settings

_Proposal = TypeVar("_Proposal")


@dataclass(frozen=True)
class Request(ReadOptions):
    """What to plan, and for which machine. With no `file`, `recipe` or `lock`, an environment's own spec."""

    file: str | Path | None = None
    recipe: str | None = None
    lock: str | Path | None = None
    target: str | None = None  # one of the file's
    machine: TargetSpec = field(default_factory=TargetSpec)  # another machine, or changes to the target
    cpu: bool = False
    settings: Settings = field(default_factory=Settings.load)

    def __post_init__(self) -> None:
        for name, default in ReadOptions().as_keywords().items():
            if isinstance(default, tuple):
                object.__setattr__(self, name, as_tuple(getattr(self, name)))
        if sum(map(bool, (self.file, self.recipe, self.lock))) > 1:
            raise Refusal.of(Code.USAGE, "Only one of a file, a recipe and a lock may be named.")
        if self.lock and replace(self.options, extras=(), groups=()) != ReadOptions():
            hint = "Give these flags to `conda gpuenv lock`, with the file that the lock was made from."
            raise Refusal.of(
                Code.USAGE, "A lock is installed as it is, so no flag can change its packages.", hint
            )

    @property
    def has_source(self) -> bool:
        return bool(self.file or self.recipe or self.lock)

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(**self.as_keywords())

    def with_options(self, options: ReadOptions) -> Request:
        return replace(self, **options.as_keywords())


@dataclass(frozen=True)
class InstallOptions:
    installer: str = "uv"  # or "pip"
    packages: Path | None = None  # a folder that `export` made
    check: bool = True

    def __post_init__(self) -> None:
        if self.installer not in ("uv", "pip"):
            raise Refusal.of(Code.USAGE, f"{self.installer!r} is not an installer.", "Give uv or pip.")
        object.__setattr__(self, "packages", self.packages and Path(self.packages))


DEFAULT_OPTIONS = InstallOptions()


@dataclass(frozen=True)
class Result:
    findings: tuple[Finding, ...]

    @property
    def success(self) -> bool:
        return not errors(self.findings)


def require_consent(confirm: Callable[[_Proposal], bool] | None, proposal: _Proposal) -> None:
    if confirm and not confirm(proposal):
        raise Refusal.of(Code.CANCELLED, "Nothing was changed.")
