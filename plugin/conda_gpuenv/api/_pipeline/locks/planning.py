"""Plan a lock: the spec's own plans, and then one for each of its extras and groups."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.api._pipeline.holding import plan_without, with_refs
from conda_gpuenv.api._pipeline.planner import Planner, PlanResult
from conda_gpuenv.lockfile import Lock, fingerprint, make_lock
from conda_gpuenv.lockfile.model import Part, PartName
from conda_gpuenv.lockfile.parts import disagreements, joined, part_names, parts_in, with_parts
from conda_gpuenv.models.findings import Code, Finding, Refusal, errors, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.prefix.origin import SPEC_COPY
from conda_gpuenv.sources.folders import declarations_fingerprint
from conda_gpuenv.spec.readers.parts import offered_parts

_Plans = Mapping[str, Plan]  # by target


@dataclass(frozen=True)
class PlannedLock:
    result: PlanResult  # of the spec's own plans, with warnings on its parts
    lock: Lock | None  # None if a target was refused


class LockPlanner:
    def __init__(self, planner: Planner, old: Lock | None) -> None:
        """New plans stay close to those of `old`."""
        self.planner, self.old = planner, old
        planner.obey_pins()

    @cached_property
    def parts(self) -> dict[PartName, Planner | Refusal]:
        """A planner for each extra and group that the flags leave out."""
        options = self.planner.spec.options
        offered = part_names(*offered_parts(self.planner.spec, self.planner.text))
        return {name: self._with([name]) for name in offered if name not in parts_in(options)}

    def _with(self, parts: Iterable[PartName]) -> Planner | Refusal:
        try:
            return self.planner.reading(with_parts(self.planner.spec.options, parts))
        except Refusal as refusal:
            return refusal

    def part_fingerprints(self) -> dict[PartName, str]:
        """A part that cannot be read has the spec's own."""
        specs = {name: (p if isinstance(p, Planner) else self.planner).spec for name, p in self.parts.items()}
        return {name: fingerprint(spec, cpu=self.planner.request.cpu) for name, spec in specs.items()}

    def plan(
        self,
        machines: list[Machine],
        *,
        pin: bool,
        staying: Sequence[Plan] = (),
        upgrade: bool | Collection[str] = (),
        like: Sequence[Plan] = (),
    ) -> PlannedLock:
        """Plan `machines`, and keep the plans that are `staying`.

        `upgrade` is True for all, or names. What it lets go takes the versions of `like`, if they have one.
        """
        # A target may be upgraded ahead of the others, but one without a card follows those with one.
        has_no_card = not any(machine.gpus for machine in machines)
        beside = [*like, *(plan for plan in staying if not upgrade or (has_no_card and plan.target.gpus))]
        result = self.planner.plan_each(machines, self._held(None, upgrade), pin=pin, beside=beside)
        if not result.success:
            return PlannedLock(result, None)
        held = {name: self._held(name, upgrade) for name in self.parts}
        parts, found = self._plan_parts(machines, held, _by_target(result.plans), pin)
        if together := self._together(_by_target(result.plans), parts):
            if not (self.old and self.old.fits(self.planner.spec)) or upgrade:  # else its versions stay
                again = self.planner.plan_each(
                    machines, _over(_by_target(result.plans), together), pin=pin, beside=beside
                )
                result = again if again.success else result
            held = {name: _over(plans, together) for name, plans in parts.items()}
            parts, found = self._plan_parts(machines, held, _by_target(result.plans), pin)
        lock = self._lock(_by_target([*staying, *result.plans]), parts, _by_target(staying))
        return PlannedLock(replace(result, findings=(*result.findings, *found)), lock)

    def _held(self, part: PartName | None, upgrade: bool | Collection[str]) -> _Plans:
        old = self.old
        if old is None or upgrade is True or (part and part not in old.parts):
            return {}
        plans = old.parts[part].targets if part else old.targets
        # Of a part, only what is its own: for the rest it follows the spec's new plan.
        shared = {name: _shared(plan, old.targets[name]) if part else set() for name, plan in plans.items()}
        return {name: plan_without(plan, {*shared[name], *(upgrade or ())}) for name, plan in plans.items()}

    def _plan_parts(
        self, machines: list[Machine], held: Mapping[PartName, _Plans], bases: _Plans, pin: bool
    ) -> tuple[dict[PartName, _Plans], list[Finding]]:
        """Each part prefers what it held, then the spec's own plan, then the parts before it."""
        parts: dict[PartName, _Plans] = {}
        findings: list[Finding] = []
        for name, planner in self.parts.items():
            parts[name] = {}
            if isinstance(planner, Refusal):
                findings.append(_left_out(name, planner.findings[0]))
            elif fingerprint(planner.spec, cpu=False) == fingerprint(self.planner.spec, cpu=False):
                parts[name] = bases
            else:
                with self.planner.progress.within(str(name)):
                    result = planner.plan_each(machines, _over(*parts.values(), bases, held[name]), pin=pin)
                parts[name] = _by_target(result.plans)
                findings += _refusals(name, result)
        return parts, findings

    def _together(self, bases: _Plans, parts: Mapping[PartName, _Plans]) -> _Plans:
        """For each target whose plans disagree, one that holds all its parts, if there is one."""
        together: dict[str, Plan] = {}
        for target, base in bases.items():
            own = {name: plans[target] for name, plans in parts.items() if target in plans}
            if disagreements([base, *own.values()]) and isinstance(planner := self._with(own), Planner):
                near = {target: joined([*own.values(), base])}
                together |= _by_target(planner.plan_each([base.target], near).plans)
        return together

    def _lock(self, plans: _Plans, planned: Mapping[PartName, _Plans], staying: Collection[str]) -> Lock:
        spec, request, parts = self.planner.spec, self.planner.request, {}
        for name, sha256 in self.part_fingerprints().items():
            earlier = self.old.parts[name].targets if self.old and name in self.old.parts else {}
            parts[name] = Part(
                sha256, {t: plan for t, plan in earlier.items() if t in staying} | dict(planned[name])
            )
        file = Path(os.path.abspath(spec.file))
        is_lasting = request.file and is_permanent(file) and not file.match(str(SPEC_COPY))
        lock = replace(
            make_lock(spec, plans, cpu=request.cpu, file=file if is_lasting else None), parts=parts
        )
        return replace(lock, folders=folder_fingerprints(lock, skipped=spec.project))


def knowing_refs(lock: Lock, planner: Planner) -> Lock:
    """The lock, with the branches of its commits filled in from the planner's spec if it fits that."""
    if lock.reading or not lock.fits(planner.spec):
        return lock
    return replace(lock, targets={name: with_refs(p, planner.spec.pip) for name, p in lock.targets.items()})


def folder_fingerprints(lock: Lock, skipped: str | None) -> dict[str, str]:
    """Of the folders that are there. The project's own is `skipped`: the spec holds what that declares."""
    local = (p for plan in lock.plans() for p in plan.pip if p.kind in ("directory", "editable"))
    folders = {package.name: Path(package.url) for package in local if package.name != skipped}
    return {name: declarations_fingerprint(folder) for name, folder in folders.items() if folder.is_dir()}


def is_permanent(path: Path) -> bool:
    """A pipe, or /dev/stdin, will hold something else the next time."""
    is_there = path.is_file() or path.is_dir()
    return is_there and not str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/"))


def _by_target(plans: Iterable[Plan]) -> dict[str, Plan]:
    return {plan.target.name: plan for plan in plans}


def _shared(plan: Plan, base: Plan) -> set[str]:
    frameworks = {name for name, build in plan.frameworks.items() if base.frameworks.get(name) == build}
    return frameworks | {canonicalize_name(package.name) for package in {*plan.packages} & {*base.packages}}


def _over(*layers: _Plans) -> _Plans:
    """What to prefer for each target: the last layer most."""
    targets = dict.fromkeys(name for layer in layers for name in layer)
    return {name: joined([layer[name] for layer in layers if name in layer]) for name in targets}


def _refusals(part: PartName, result: PlanResult) -> Iterator[Finding]:
    faults = errors(result.findings)
    if passing := [fault for fault in faults if fault.code in (Code.SOURCE_UNREACHABLE, Code.DISK_FULL)]:
        raise Refusal(*passing)  # the next run would give another lock
    for machine, cause in result.targets:
        if isinstance(cause, Finding):
            yield _left_out(part, cause, f" for the target {machine.name}")


def _left_out(part: PartName, cause: Finding, where: str = "") -> Finding:
    return warning(cause.code, f"The lock has no plan with {part}{where}: {cause.message}", cause.hint)
