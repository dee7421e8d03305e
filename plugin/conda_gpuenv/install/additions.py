"""The packages that the user has added to an environment, and whether a new plan leaves room for them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from conda.history import History
from conda.models.match_spec import MatchSpec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conda_gpuenv.install.user_pins import allows
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.pip_requirements import requirements_in_effect
from conda_gpuenv.models.plan import CondaPackage, Plan, spec_name
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.resolve.pypi_names import provided_by


def does_not_fit(package: InstalledPackage, reason: str) -> Refusal:
    tool = "pip uninstall" if package.manager == "pip" else "conda remove"
    return Refusal.of(
        Code.UNSATISFIABLE,
        f"{package} was added outside the spec and does not fit the new plan: it {reason}.",
        f"Add it to the spec's dependencies, or take it out with `{tool} {package.name}`.",
    )


def _with_dependencies(names: Iterable[str], among: Mapping[str, InstalledPackage]) -> list[InstalledPackage]:
    left, queue, found = dict(among), list(names), []
    for name in queue:
        if package := left.pop(name, None):
            found.append(package)
            queue += map(spec_name, package.requires)
    return found


def _last_asked(requests: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """As History's `get_requested_specs_map`, which would build an object for each file of the prefix."""
    asked: dict[str, Any] = {}
    for request in requests:
        for spec in map(MatchSpec, request.get("remove_specs", ())):
            asked.pop(spec.name, None)
        specs = map(MatchSpec, [*request.get("update_specs", ()), *request.get("neutered_specs", ())])
        asked |= {spec.name: spec for spec in specs}
    return asked


def asked_of_conda(environment: Environment, record: Record) -> tuple[list[str], list[str]]:
    """The packages that the user asked conda for, and those that conda's history only seems to name so.

    The history of a clone begins by asking for every file. Of those, what our specs brought is ours.
    """
    requests = History(str(environment.prefix)).get_user_requests()
    ours = set(map(spec_name, record.requested))
    first = set(map(MatchSpec, requests[0].get("update_specs", ()))) if requests else set()
    brought = {package.name for package in _with_dependencies(ours, environment.conda_packages)}
    asked = {name: spec for name, spec in _last_asked(requests).items() if name in environment.conda_packages}
    exact = [name for name, spec in asked.items() if spec in first and spec.get_exact_value("build")]
    cloned = [name for name in exact if name in brought and name not in ours]
    return [name for name in asked if name not in ours and name not in cloned], cloned


def _clash(
    package: InstalledPackage, final: Mapping[str, InstalledPackage | CondaPackage], plan: Plan
) -> str | None:
    needs = [spec for spec in map(MatchSpec, package.requires) if not spec.name.startswith("__")]
    for spec in needs:
        if spec.name not in final or not allows(spec, final[spec.name]):
            return f"needs {spec}"
    limits = [*plan.pins, *(text for planned in plan.conda for text in planned.constrains)]
    is_barred = not all(allows(MatchSpec(t), package) for t in limits if spec_name(t) == package.name)
    is_a_wheel_too = any(p.name == package.name for p in plan.pip) and any(s.name == "python" for s in needs)
    return "is in the way" if is_barred or is_a_wheel_too else None


def staying_conda_packages(
    asked: Collection[str], environment: Environment, plan: Plan, *, prune: bool
) -> list[InstalledPackage]:
    """The conda packages outside the plan that stay: those `asked` for, and what they need.

    Without `prune` the others stay too, as far as they fit.
    """
    planned = {package.name: package for package in plan.conda}
    outside = {name: package for name, package in environment.conda_packages.items() if name not in planned}
    wanted = _with_dependencies(asked, outside)
    staying = {package.name: package for package in wanted} if prune else outside
    while True:
        final: dict[str, InstalledPackage | CondaPackage] = {**staying, **planned}
        clashes = {
            package: reason for package in staying.values() if (reason := _clash(package, final, plan))
        }
        if not clashes:
            return list(staying.values())
        for package, reason in clashes.items():
            if package in wanted:
                raise does_not_fit(package, reason)
            del staying[package.name]


def noarch_python(packages: Iterable[InstalledPackage], prefix: Path) -> list[CondaPackage]:
    """Those that conda has put into one Python's site-packages, as the files that they came from."""
    from conda_gpuenv.resolve.conda.solver import CondaIndex  # slow to import

    names = [package.name for package in packages if "python" in str(package.conda_record.get("noarch"))]
    return CondaIndex.as_installed(prefix, *names)


def _accepts(requirement: Requirement, version: str) -> bool:
    with suppress(ValueError):
        return requirement.specifier.contains(version, prereleases=True)
    return False


def needed_by(
    wheels: Collection[InstalledPackage], environment: Environment, plan: Plan
) -> dict[InstalledPackage, InstalledPackage]:
    """The packages outside the plan that `wheels` need, each with a wheel that needs it.

    Refuses where the plan moves a package to a version that one of them does not accept.
    """
    if not wheels:
        return {}
    planned = {name: package.version for name, package in provided_by(plan.conda, {}).items()}
    planned |= {package.name: package.version for package in plan.pip}
    in_plan, needed = {package.name for package in plan.conda}, {}
    queue = [(wheel, frozenset[str]()) for wheel in wheels]
    for wheel, extras in queue:
        for requirement in requirements_in_effect(wheel.requires, plan.python, plan.target.platform, extras):
            name = canonicalize_name(requirement.name)
            # A conda package may have no .dist-info.
            present = environment.distributions.get(name) or environment.conda_packages.get(name)
            if present is None:
                continue
            moved = planned.get(name)
            if moved and _accepts(requirement, present.version) and not _accepts(requirement, moved):
                raise does_not_fit(wheel, f"needs {name}{requirement.specifier}, and the plan has {moved}")
            entry = (present, frozenset(requirement.extras))
            if present.manager == "pip" and (moved is None or requirement.extras) and entry not in queue:
                queue.append(entry)
            if moved is None and name in environment.wheels:
                needed[present] = wheel
            elif moved is None:
                is_conda = present.manager == "conda"
                owners = [present] if is_conda else environment.owners(present.metadata / "METADATA")
                needed |= {owner: wheel for owner in owners if owner.name not in in_plan}
    return needed
