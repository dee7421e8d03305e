"""What a new plan is to keep of an environment or a lock, and what it is to let go."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.frameworks import framework_named
from conda_gpuenv.lockfile import Lock, read_lock
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import PipPackage, Plan, Preferences
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.origin import INSTALLED, SPEC_COPY
from conda_gpuenv.prefix.preferences import preferences_in
from conda_gpuenv.resolve.pypi_names import conda_name, pypi_name
from conda_gpuenv.spec.problems import choices, quoted


def installed_lock(prefix: Path) -> Lock | None:
    """The plan that was last installed, as a lock of one target. The first releases wrote none."""
    with suppress(Refusal):
        return read_lock(prefix / INSTALLED)
    return None


def with_known_hashes(plan: Plan, prefix: Path) -> Plan:
    """Where an index gives no hashes, the files that stay have those that they were installed with."""
    if not plan.unhashed or not (lock := installed_lock(prefix)):
        return plan
    known = {package.filename: package.sha256 for each in lock.plans() for package in each.packages}
    conda = tuple(replace(p, sha256=p.sha256 or known.get(p.filename, "")) for p in plan.conda)
    pip = tuple(replace(p, sha256=p.sha256 or known.get(p.filename, "")) for p in plan.pip)
    return replace(plan, conda=conda, pip=pip)


def held_in(prefix: Path) -> Preferences:
    """The environment's versions, and its commits."""
    git = list(_from_git(Environment(prefix)))
    if git:
        lock, copy = installed_lock(prefix), prefix / SPEC_COPY
        refs = {p.name: p.ref for plan in (lock.plans() if lock else ()) for p in plan.pip}
        asked = copy.read_text("utf-8", "replace") if copy.is_file() else ""
        git = [_with_ref(replace(package, ref=refs.get(package.name, "")), asked) for package in git]
    return replace(preferences_in(prefix), git=tuple(git))


def _from_git(environment: Environment) -> Iterator[PipPackage]:
    for name, wheel in environment.wheels.items():
        if commit := wheel.commit:
            yield PipPackage(name, wheel.version, "git", url=f"git+{wheel.direct_url.get('url')}@{commit}")


def with_refs(plan: Plan, requirements: Iterable[str]) -> Plan:
    """Lock format 1 does not say which branch a commit came from. The spec that it fits does."""
    return replace(plan, pip=tuple(_with_ref(package, "\n".join(requirements)) for package in plan.pip))


def _with_ref(package: PipPackage, asked: str) -> PipPackage:
    if package.kind != "git" or package.ref:
        return package
    repository = package.url.partition("#")[0].rpartition("@")[0]
    found = re.search(rf"""{re.escape(repository)}(?:@([^\s#"';]+))?(?![^\s#"';])""", asked)
    return replace(package, ref=found[1] or "HEAD") if found else package


def names_to_upgrade(names: Iterable[str], held: Iterable[Preferences]) -> set[str]:
    """Each name in all its spellings, and what must move with it. Refuses one that nothing holds."""
    known = {canonicalize_name(name) for each in held for name in (*each.frameworks, *each.conda, *each.pip)}
    moving: set[str] = set()
    for name in map(canonicalize_name, names):
        family = {name, pypi_name(name), conda_name(name)}
        if framework := framework_named(name):
            family |= {
                framework.name,
                *framework.distributions,
                *framework.conda.packages,
                *framework.companions,
            }
        if known and known.isdisjoint(family := set(map(canonicalize_name, family))):
            raise Refusal.of(Code.USAGE, f"There is no {quoted(name)} to upgrade.", choices(name, known))
        moving |= family
    return moving


def letting_go(held: Preferences, names: Collection[str]) -> Preferences:
    def stays(name: str) -> bool:
        return canonicalize_name(name) not in names

    return replace(
        held,
        frameworks={name: build for name, build in held.frameworks.items() if stays(name)},
        conda={name: build for name, build in held.conda.items() if stays(name)},
        pip={name: version for name, version in held.pip.items() if stays(name)},
        git=tuple(package for package in held.git if stays(package.name)),
    )


def plan_without(plan: Plan, names: Collection[str]) -> Plan:
    """What is left to prefer of a locked plan."""
    return replace(
        plan,
        frameworks={name: build for name, build in plan.frameworks.items() if name not in names},
        conda=tuple(package for package in plan.conda if canonicalize_name(package.name) not in names),
        pip=tuple(package for package in plan.pip if package.name not in names),
    )


def both(first: Preferences, second: Preferences) -> Preferences:
    """`second`, and for the rest `first`."""
    return replace(
        second,
        are_settled=first.are_settled,
        frameworks={**first.frameworks, **second.frameworks},
        conda={**first.conda, **second.conda},
        pip={**first.pip, **second.pip},
        git=tuple({package.name: package for package in (*first.git, *second.git) if package.ref}.values()),
    )
