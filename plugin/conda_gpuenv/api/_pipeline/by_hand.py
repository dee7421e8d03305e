"""The packages that the user has installed into an environment with conda or pip, outside its spec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from conda_gpuenv.api._pipeline.holding import installed_lock
from conda_gpuenv.indexes.index import configured_files
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install.additions import asked_of_conda
from conda_gpuenv.install.changes import python_moves
from conda_gpuenv.models.findings import Code, Finding, Refusal, warning
from conda_gpuenv.models.plan import PipPackage, Plan
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import series
from conda_gpuenv.models.wheels import parse_wheel_name
from conda_gpuenv.prefix.environment import Environment, InstalledPackage, requirement_name
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.resolve.pypi_names import provided_by
from conda_gpuenv.resolve.wheel_tags import best_wheel
from conda_gpuenv.wording import command, listed


def added_by_hand(prefix: Path) -> list[InstalledPackage]:
    """Without those that came only because another of them needs them."""
    environment, record = Environment(prefix), read_record(prefix)
    if record is None:
        return []
    outside = outside_the_record(prefix)
    wheels = [environment.wheels[name] for name in outside["pip"]]
    needed = {requirement_name(line) for wheel in wheels for line in wheel.requires if "extra ==" not in line}
    conda = [environment.conda_packages[name] for name in outside["conda"]]
    roots = [wheel for wheel in wheels if wheel.name not in needed] or wheels
    return [*conda, *roots, *_at_another_version(environment)]


def _at_another_version(environment: Environment) -> Iterator[InstalledPackage]:
    lock = installed_lock(environment.prefix)
    for package in (p for plan in (lock.plans() if lock else ()) for p in plan.pip if p.filename):
        wheel = environment.wheels.get(package.name)
        with suppress(InvalidVersion):
            if wheel and Version(Version(wheel.version).public) != Version(Version(package.version).public):
                yield wheel


def outside_the_record(prefix: Path) -> dict[str, list[str]]:
    """By manager: the wheels that no plan installed, and the packages that the user asked of conda."""
    environment, record = Environment(prefix), read_record(prefix) or Record()
    asked, _ = asked_of_conda(environment, record)
    return {"pip": sorted(environment.wheels.keys() - record.pip.keys()), "conda": sorted(asked)}


def can_be_fetched(package: InstalledPackage) -> bool:
    """A wheel that came from a folder or a URL is not the one of its name on the index."""
    return package.manager == "conda" or not package.direct_url


def with_packages(spec: Spec, packages: Sequence[InstalledPackage]) -> Spec:
    conda = [f"{p.name} =={p.version}" for p in packages if p.manager == "conda"]
    pip = [f"{p.name}=={p.version}" for p in packages if p.manager == "pip"]
    return replace(spec, conda=(*spec.conda, *conda), pip=(*spec.pip, *pip))


def carried_over(plan: Plan, prefix: Path, network: Network) -> Plan:
    """If the plan brings another Python, add the user's wheels for it, at the same versions."""
    environment, ours = Environment(prefix), (read_record(prefix) or Record()).pip
    if not python_moves(plan, environment):
        return plan
    planned = {*ours, *(package.name for package in plan.pip), *provided_by(plan.conda, {})}
    carried = []
    for wheel in (w for name, w in environment.wheels.items() if name not in planned and can_be_fetched(w)):
        with suppress(Refusal, InvalidVersion):  # the install then says that it is lost
            files = configured_files(network, wheel.name)
            same = [
                f
                for f in files
                if (name := parse_wheel_name(f.filename)) and name.version == Version(wheel.version)
            ]
            if file := best_wheel(same, series(plan.python), plan.target.platform, plan.target.glibc):
                carried.append(
                    PipPackage(
                        wheel.name, wheel.version, "wheel", file.filename, file.sha256, file.size, file.url
                    )
                )
    return replace(plan, pip=(*plan.pip, *carried))


def left_out(
    packages: Sequence[InstalledPackage], plans: Sequence[Plan], prefix: Path, result: str
) -> Iterator[Finding]:
    """A warning for those of `packages` that no plan has at their version."""
    planned = {(package.name, package.version) for plan in plans for package in plan.packages}
    others = {name for name, _ in planned}
    names = [
        f"{p.name}=={p.version}" if p.name in others else p.name
        for p in packages
        if (p.name, p.version) not in planned
    ]
    if not names:
        return
    message = f"What you installed by hand is not in the spec, and so not in {result}: {listed(names)}."
    yield warning(
        Code.PYTHON_DEPENDENCY, message, f"{command('conda', 'gpuenv', 'add', '-p', prefix, *names)} adds it."
    )
