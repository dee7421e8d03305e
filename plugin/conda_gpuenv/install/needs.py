"""Who asks for what among an environment's packages, conda's and pip's alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from conda.exceptions import CondaError
from conda.models.match_spec import MatchSpec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conda_gpuenv.models.pip_requirements import requirements_in_effect
from conda_gpuenv.models.plan import spec_name
from conda_gpuenv.prefix.environment import Environment, InstalledPackage

_FAR_FUTURE = "9999"


@dataclass(frozen=True)
class Need:
    asker: InstalledPackage | str  # a package, or a place such as the spec
    line: str
    package: InstalledPackage
    caps: bool  # it rules out some later version
    brings: bool = True  # else it only limits the package, if that is there


class Needs:
    def __init__(self, environment: Environment, platform: str) -> None:
        self._environment, self._platform = environment, platform
        self._extras: dict[InstalledPackage, set[str]] = {}
        self._stated: list[Need] = []

    def find(self, name: str) -> InstalledPackage | None:
        """The package of that name, or the conda package that holds that distribution."""
        environment, normal = self._environment, canonicalize_name(name)
        if found := environment.wheels.get(normal) or environment.conda_packages.get(name.lower()):
            return found
        if held := environment.distributions.get(normal):
            owners = (p for p in environment.owners(held.metadata / "METADATA") if p.manager == "conda")
            return next(owners, held)
        return environment.conda_packages.get(normal) or environment.conda_packages.get(
            normal.replace("-", "_")
        )

    def state(
        self, asker: str, conda: Iterable[str] = (), pip: Iterable[str] = (), *, brings: bool = True
    ) -> None:
        """Add what a file asks for."""
        self._stated += [*self._of_conda(asker, conda, brings), *self._of_pip(asker, pip, (), brings)]

    def all(self) -> list[Need]:
        """A requirement under an extra counts only if something asks for that extra."""
        needs = list(self._stated)
        for package in self._environment.conda_packages.values():
            needs += self._of_conda(package, package.requires, True)
            needs += self._of_conda(package, package.conda_record.get("constrains", ()), False)
        done: dict[InstalledPackage, set[str]] = {}
        while left := [
            w for w in self._environment.wheels.values() if done.get(w) != self._extras.get(w, set())
        ]:
            for wheel in left:
                done[wheel] = set(self._extras.get(wheel, ()))
                needs += self._of_pip(wheel, wheel.requires, done[wheel], True)
        return list(dict.fromkeys(needs))

    def _of_conda(self, asker: InstalledPackage | str, lines: Iterable[str], brings: bool) -> Iterator[Need]:
        for line in lines:
            if package := self._environment.conda_packages.get(spec_name(line)):
                with suppress(CondaError, ValueError):
                    version = MatchSpec(line).version
                    yield Need(asker, line, package, bool(version) and not version.match(_FAR_FUTURE), brings)

    def _of_pip(
        self, asker: InstalledPackage | str, lines: Iterable[str], extras: Iterable[str], brings: bool
    ) -> Iterator[Need]:
        python = self._environment.python_version
        for requirement in requirements_in_effect(lines, python and str(python), self._platform, extras):
            if package := self.find(requirement.name):
                self._extras.setdefault(package, set()).update(requirement.extras)
                yield Need(asker, _without_marker(requirement), package, _caps(requirement), brings)


def _without_marker(requirement: Requirement) -> str:
    return str(requirement).partition(";")[0].strip()


def _caps(requirement: Requirement) -> bool:
    return bool(requirement.url) or not requirement.specifier.contains(_FAR_FUTURE)
