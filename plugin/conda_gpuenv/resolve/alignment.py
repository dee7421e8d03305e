"""Give a lock's CPU targets the versions of its other targets, where their platforms have them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from conda_gpuenv.models.findings import Finding, note
from conda_gpuenv.models.plan import Plan, Preferences, spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.conda.solver import CondaIndex, CondaSolution
from conda_gpuenv.resolve.pypi_names import provided_by
from conda_gpuenv.resolve.wishes import Wish

_ANY_BUILD = ""


def preferences_like(plans: Sequence[Plan], own: Plan | None) -> Preferences:
    """Prefer a target's `own` earlier plan, and for the rest the versions of `plans`, the first one most."""
    frameworks: dict[str, tuple[str, str]] = {}
    conda: dict[str, tuple[str, str]] = {}
    pip: dict[str, str] = {}
    for plan in reversed(plans):
        # What one target takes from conda, another may take from pip.
        wheels = {package.name: package.version for package in plan.pip}
        from_conda = {name: package.version for name, package in provided_by(plan.conda, {}).items()}
        for name, version in (from_conda | wheels).items():
            with suppress(InvalidVersion):
                pip[name] = Version(version).public
                conda[name] = pip[name], _ANY_BUILD
        conda |= {package.name: (package.version, _ANY_BUILD) for package in plan.conda}
        frameworks |= Preferences.from_plan(plan).frameworks
    held = Preferences.from_plan(own) if own else Preferences()
    return Preferences(
        frameworks={**frameworks, **held.frameworks},
        conda={**conda, **held.conda},
        pip={**pip, **held.pip},
        git=tuple(
            {p.name: p for plan in (*reversed(plans), own) if plan for p in plan.pip if p.ref}.values()
        ),
    )


def aligned_wishes(
    solution: CondaSolution, index: CondaIndex, specs: Sequence[str], preferred: Mapping[str, tuple[str, str]]
) -> Iterator[Wish]:
    """The other targets' versions, for `specs` first. libsolv can prefer only an exact build."""
    for name in dict.fromkeys(["python", *map(spec_name, specs), *(package.name for package in solution)]):
        version, build = preferred.get(name, ("", None))
        if build == _ANY_BUILD and any(package.version == version for package in index.packages(name)):
            yield Wish(name, f"{name} =={version}")


def differences(plan: Plan, model: Plan) -> Iterator[Finding]:
    """A note if the plan could not have the frameworks' versions or the Python of `model`."""
    pairs = {"Python": (series(plan.python), series(model.python))}
    for name in sorted(plan.frameworks.keys() & model.frameworks.keys()):
        pairs[name] = plan.frameworks[name].version, model.frameworks[name].version
    if other := [f"{name} {own} instead of {its}" for name, (own, its) in pairs.items() if own != its]:
        message = f"The plan differs from that of {model.target.name}: it has {' and '.join(other)}."
        yield note(message, "To give all targets the same, ask in the spec for versions that all can have.")
