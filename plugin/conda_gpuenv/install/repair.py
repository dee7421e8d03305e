"""The changes that carry out a repair's plan, and their description."""

from __future__ import annotations

from dataclasses import replace

from conda_gpuenv.doctor.faults import Accept, Repoint
from conda_gpuenv.doctor.inventory import Inventory
from conda_gpuenv.install.changes import Changes, installed_in
from conda_gpuenv.models.plan import CondaPackage, PipPackage
from conda_gpuenv.prefix.environment import InstalledPackage
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.resolve.repair import Repair


def changes_of(repair: Repair, inventory: Inventory) -> Changes:
    plan, conda, wheels = repair.plan, inventory.environment.conda_packages, inventory.environment.wheels
    going = [*repair.remove, *(conda[p.name] for p in plan.conda if p.name in conda)]
    going += [wheels[p.name] for p in plan.pip if p.name in wheels]
    return Changes(
        _record(repair, inventory),
        unlink=tuple(package for package in going if package.manager == "conda"),
        link=plan.conda,
        uninstall=tuple(package for package in going if package.manager == "pip"),
        install=plan.pip,
        repoint=_repointed(repair),
        installed=installed_in(inventory.environment),
    )


def _repointed(repair: Repair) -> tuple[Repoint, ...]:
    return tuple(remedy for remedy in repair.remedies if isinstance(remedy, Repoint))


def _record(repair: Repair, inventory: Inventory) -> Record:
    """Even an empty record makes later conda commands keep the wiring true."""
    record, wheels = inventory.record or Record(), inventory.environment.wheels
    digests = {name: inventory.digest(wheel) for name, wheel in wheels.items() if wheel not in repair.remove}
    digests |= {package.name: package.sha256 for package in repair.plan.pip}
    builds = [one.build for one in inventory.frameworks if one.framework.name in record.frameworks]
    present = {build.package: {"version": build.version, "source": build.source} for build in builds}
    return replace(
        record,
        frameworks=present if Accept() in repair.remedies else record.frameworks,
        pip={name: digests[name] for name in record.pip if name in digests},
    )


def steps_of(repair: Repair, inventory: Inventory) -> tuple[str, ...]:
    environment, steps = inventory.environment, [f"remove {package}" for package in repair.remove]
    for package in repair.plan.conda:
        steps.append(_step(environment.conda_packages.get(package.name), package, "conda", package.build))
    steps += [_step(environment.wheels.get(package.name), package, "pip") for package in repair.plan.pip]
    steps += dict.fromkeys(
        f"lead {each.package} to this environment's libraries" for each in _repointed(repair)
    )
    if Accept() in repair.remedies:
        steps.append("record the frameworks as they are now")
    return (*steps, "wire the environment, so that Python loads its own GPU libraries")


def _step(old: InstalledPackage | None, new: CondaPackage | PipPackage, manager: str, build: str = "") -> str:
    if old is None:
        return f"install {new.name} {new.version} ({manager})"
    if (old.version, old.build) == (new.version, build):
        return f"restore {old}"
    return f"change {old.name} {old.version} to {new.version} ({manager})"
