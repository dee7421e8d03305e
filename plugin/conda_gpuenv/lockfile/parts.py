"""Pick among a lock's extras and groups. Each has a whole plan, and plans that agree can be joined."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from conda_gpuenv.lockfile.model import Lock, PartName
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.spec.problems import choices
from conda_gpuenv.wording import listed


def part_names(extras: Iterable[str], groups: Iterable[str]) -> list[PartName]:
    names = [PartName("extra", canonicalize_name(name)) for name in extras]
    return list(dict.fromkeys([*names, *(PartName("group", canonicalize_name(name)) for name in groups)]))


def parts_in(options: ReadOptions) -> list[PartName]:
    return part_names(options.extras, options.groups)


def with_parts(options: ReadOptions, parts: Iterable[PartName]) -> ReadOptions:
    new = [part for part in parts if part not in parts_in(options)]
    return replace(
        options,
        extras=(*options.extras, *(part.name for part in new if part.kind == "extra")),
        groups=(*options.groups, *(part.name for part in new if part.kind == "group")),
    )


def chosen_parts(lock: Lock, options: ReadOptions) -> list[PartName]:
    """Those of `options` that the lock's own plans do not hold anyway. Refuses one that it lacks."""
    built_in = parts_in(lock.reading.options) if lock.reading else []
    chosen = [part for part in parts_in(options) if part not in built_in]
    for part in chosen:
        if part not in lock.parts:
            known = [other.name for other in (*built_in, *lock.parts) if other.kind == part.kind]
            hint = (
                choices(part.name, known) if known else "`conda gpuenv lock` adds all that the project has."
            )
            raise Refusal.of(Code.USAGE, f"The lock has no {part.kind} {part.name}.", hint)
    return chosen


def plan_with(lock: Lock, target: str, parts: Sequence[PartName]) -> Plan:
    """The target's plan with `parts`. Raises Refusal if there is none."""
    flags = " ".join(map(str, parts))
    if lacking := [part for part in parts if target not in lock.parts[part].targets]:
        message = f"The lock's target {target} has no plan with {lacking[0]}."
        raise Refusal.of(Code.UNSATISFIABLE, message, f"`conda gpuenv plan` with {lacking[0]} says why.")
    plans = [lock.parts[part].targets[target] for part in parts] or [lock.targets[target]]
    if names := disagreements(plans):
        message = f"For the target {target}, the plans of {flags} differ in {listed(names)}."
        hint = (
            f"Take one of them. If they are meant to go together, `conda gpuenv lock {flags}` says why not."
        )
        raise Refusal.of(Code.UNSATISFIABLE, message, hint)
    return joined(plans)


def disagreements(plans: Iterable[Plan]) -> list[str]:
    """The names for which the plans have different things."""
    first: dict[str, object] = {}
    pairs = (pair for plan in plans for pair in _choices(plan))
    return list(dict.fromkeys(name for name, choice in pairs if first.setdefault(name, choice) != choice))


def _choices(plan: Plan) -> Iterator[tuple[str, object]]:
    if plan.cuda:
        yield "CUDA", plan.cuda
    for build in plan.builds:
        yield f"the build of {build.package}", (build.version, build.source, build.cuda)
    wheels = {package.name for package in plan.pip}
    for package in plan.conda:  # a program may have the name of a wheel
        yield (
            package.name + " (conda)" * (package.name in wheels or not package.needs_python),
            package.filename,
        )
    for wheel in plan.pip:
        yield wheel.name, wheel.filename or wheel.url


def joined(plans: Sequence[Plan]) -> Plan:
    """One plan with the packages of all. Where they disagree, the last wins."""
    if len(plans) == 1:
        return plans[0]
    with_cudnn = next((plan for plan in reversed(plans) if plan.cudnn), plans[-1])
    pip = {package.name: package for plan in plans for package in plan.pip}
    return replace(
        plans[-1],
        cuda=next((plan.cuda for plan in reversed(plans) if plan.cuda), None),
        cudnn=with_cudnn.cudnn,
        cudnn_build=with_cudnn.cudnn_build,
        frameworks={name: build for plan in plans for name, build in plan.frameworks.items()},
        conda=tuple({package.name: package for plan in plans for package in plan.conda}.values()),
        pip=tuple(pip[name] for name in sorted(pip)),
        requested=tuple(dict.fromkeys(spec for plan in plans for spec in plan.requested)),
        pins=tuple(dict.fromkeys(pin for plan in plans for pin in plan.pins)),
        components=tuple(dict.fromkeys(name for plan in plans for name in plan.components)),
    )
