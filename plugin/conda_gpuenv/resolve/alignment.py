"""Give a spec's targets one set of versions, where one serves them all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from conda_gpuenv.models.findings import Finding, note
from conda_gpuenv.models.plan import Plan, Preferences, spec_name
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.conda.solver import CondaIndex, CondaSolution
from conda_gpuenv.resolve.pypi_names import provided_by
from conda_gpuenv.resolve.wishes import Wish

_ANY_BUILD = ""
_MAX_ROUNDS = 5  # each plans every target again


def model_for(plans: Sequence[Plan], plan_like: Callable[[Plan, Plan], Plan]) -> Plan:
    """Of `plans`, which were made alone, or of later ones: that with the newest versions that all can follow.

    `plan_like(plan, model)` plans a target again, at the model's versions or below. Where there are none
    for all, a target without a card gives way first, and then the one with the oldest versions.
    """
    model = lowest = min(plans, key=_age)
    for _ in range(_MAX_ROUNDS):
        followers = [plan if _age(plan) == _age(model) else plan_like(plan, model) for plan in plans]
        if any(plan.target.gpus and _age(plan)[0] > _age(model)[0] for plan in followers):
            break
        if _age(lower := min(followers, key=_age)) >= _age(model):
            return model
        model = lower
    return model_for([plan for plan in plans if plan is not lowest], plan_like)


def _age(plan: Plan) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
    return [numbers(build.version) for build in plan.frameworks.values()], numbers(plan.python)[:2]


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
        cuda=held.cuda,
        conda={**conda, **held.conda},
        at_most=own is None,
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


def differences(plan: Plan, model: Plan, *, is_locked: bool) -> Iterator[Finding]:
    """A note if the plan could not have the frameworks' versions or the Python of `model`, with the cause."""
    if other := _gaps(plan, model):
        message = f"The plan differs from that of {model.target.name}: it has {other}."
        kept = "The lock holds those. `lock --upgrade` looks for versions that serve all targets."
        yield note(
            message,
            kept if is_locked else _obstacles(plan, model) or "Its packages have no solution with those.",
        )


def holding_back(model: Plan, alone: Sequence[Plan]) -> Iterator[Finding]:
    """A note if the other targets would have had later versions without the model's."""
    newest = max(alone, key=_age)
    own = next(plan for plan in alone if plan.target == model.target)
    if _age(newest) > _age(model):
        message = f"For its sake the other targets too have {_gaps(model, newest)}."
        yield note(message, _obstacles(own, newest))


def _gaps(plan: Plan, model: Plan) -> str:
    pairs = {"Python": (series(plan.python), series(model.python))}
    for name in sorted(plan.frameworks.keys() & model.frameworks.keys()):
        pairs[name] = plan.frameworks[name].version, model.frameworks[name].version
    return " and ".join(f"{name} {own} instead of {its}" for name, (own, its) in pairs.items() if own != its)


def _obstacles(plan: Plan, model: Plan) -> str:
    """What keeps the plan's target from each of the model's frameworks."""
    causes = []
    for name, build in model.frameworks.items():
        if name in plan.frameworks and plan.frameworks[name].version != build.version:
            same = [
                r.finding
                for r in plan.rejected
                if (r.build.package, r.build.version) == (name, build.version)
            ]
            kind = "GPU" if plan.target.gpus else "CPU"
            absent = f"Its sources have no {kind} build of {name} {build.version} for {plan.target.platform}."
            causes.append(same[0].message if same else absent)
    return " ".join(causes)
