"""Say who needs an installed package, and what holds it at its version."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.api._pipeline.by_hand import added_by_hand
from conda_gpuenv.api._pipeline.environments import chosen_prefix
from conda_gpuenv.api._pipeline.holding import held_in, installed_lock, letting_go, names_to_upgrade
from conda_gpuenv.api._pipeline.origins import planner_from_origin, use_own_target
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request, Result
from conda_gpuenv.catalog.frameworks import framework_named, frameworks
from conda_gpuenv.install.needs import Need, Needs
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.install.user_pins import read_pins
from conda_gpuenv.models.constraints import Origin
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, redact
from conda_gpuenv.models.plan import Plan, Rejection
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.settings import Settings
from conda_gpuenv.spec.problems import choices, quoted

_LEARNT = (Origin.CATALOG, Origin.SCAN, Origin.BUILD, Origin.IMPORT)  # which no installed package declares
_PLAN = "the plan"


@dataclass(frozen=True)
class Reason:
    """One asker's requirement."""

    by: str
    requirement: str
    through: tuple[str, ...] = ()  # who needs `by` in turn, up to the spec

    def to_json(self) -> dict[str, object]:
        return {"by": self.by, "requirement": redact(self.requirement), "through": self.through}


@dataclass(frozen=True)
class WhyResult(Result):
    prefix: Path
    package: InstalledPackage
    needed_by: tuple[Reason, ...]
    held_by: tuple[Reason, ...]  # the limits on later versions
    upgrade: str | None  # the version that upgrading it alone would give, if that is another
    rejected: tuple[Rejection, ...]  # of a framework, the later builds that do not run on the machine


def why(
    package: str,
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    settings: Settings | None = None,
    progress: Progress = SILENT,
) -> WhyResult:
    """Ask about a package of an environment, by default the active one. Nothing is changed."""
    request = Request(settings=settings or Settings.load())
    path = chosen_prefix(request, prefix, name)
    environment, record = Environment.existing(path), read_record(path) or Record()
    needs = Needs(
        environment, record.target.platform if record.target else request.settings.platform or "linux-64"
    )
    found = _installed(package, needs, environment)
    findings: list[Finding] = []
    plan = None
    try:
        planner = planner_from_origin(request, path, progress, needs_spec=True)
        _state_spec(needs, planner.spec, path)
        plan = _upgraded(planner, path, found.name)
    except Refusal as refusal:
        findings.append(note(f"No upgrade could be tried: {refusal.findings[0].message}"))
    _state_environment(needs, record, path)
    for constraint in plan.constraints if plan else ():
        if constraint.origin in _LEARNT:
            needs.state(constraint.asker, **{constraint.manager: [constraint.line]}, brings=False)
    every = needs.all()
    own = [need for need in every if need.package == found]
    named = any(need.brings and isinstance(need.asker, str) and need.asker != _PLAN for need in own)
    bringing = [need for need in own if need.brings and not (named and need.asker == _PLAN)]
    needed = tuple(Reason(_title(need.asker), need.line, _way_up(need.asker, every)) for need in bringing)
    held = tuple(dict.fromkeys(Reason(_title(need.asker), need.line) for need in own if need.caps))
    version = next((p.version for p in (plan.packages if plan else ()) if p.name == found.name), None)
    is_other = version and version.partition("+")[0] != found.version.partition("+")[0]
    return WhyResult(
        tuple(findings), path, found, needed, held, version if is_other else None, _later(plan, found)
    )


def _installed(name: str, needs: Needs, environment: Environment) -> InstalledPackage:
    framework = framework_named(name)
    others = [framework.conda.name, *(wheel.name for wheel in framework.wheels)] if framework else []
    if found := next(filter(None, map(needs.find, [name, *others])), None):
        return found
    known = [*environment.conda_packages, *environment.wheels]
    raise Refusal.of(
        Code.INVALID_PREFIX, f"{environment.prefix} has no {quoted(name)}.", choices(name, known)
    )


def _upgraded(planner: Planner, prefix: Path, name: str) -> Plan:
    use_own_target(planner, prefix)
    planner.obey_pins(prefix)
    held = held_in(prefix)
    return planner.plan_one(letting_go(held, names_to_upgrade([name], [])))


def _state_spec(needs: Needs, spec: Spec, prefix: Path) -> None:
    lock = installed_lock(prefix)
    by_location = [p.name for plan in (lock.plans() if lock else ()) for p in plan.pip if p.origin == "url"]
    unnamed = [name for name in by_location if not any(line.startswith(name) for line in spec.pip)]
    pip = [*spec.pip, *unnamed, *([f"python{spec.python}"] if spec.python else [])]
    for name, wanted in spec.frameworks.items():
        framework = frameworks()[name]
        present = filter(needs.find, [*(wheel.name for wheel in framework.wheels), framework.conda.name])
        pip += [f"{distribution}{wanted.version}" for distribution in list(present)[:1]]
    needs.state(spec.file, spec.conda, pip)
    needs.state(spec.file, pip=(*spec.constraints, *spec.overrides), brings=False)


def _state_environment(needs: Needs, record: Record, prefix: Path) -> None:
    needs.state(_PLAN, record.requested)
    needs.state(_PLAN, record.pins, brings=False)
    for pin in read_pins(prefix):
        needs.state(pin.place, [pin.limit], brings=False)
    needs.state("you, by hand", pip=[package.name for package in added_by_hand(prefix)])


def _title(asker: InstalledPackage | str) -> str:
    return asker if isinstance(asker, str) else f"{asker.name} {asker.version}"


def _way_up(start: InstalledPackage | str, needs: Sequence[Need]) -> tuple[str, ...]:
    """The shortest chain of askers from `start` to a file."""
    ways: dict[InstalledPackage | str, tuple[str, ...]] = {start: ()}
    for asker in (queue := [start]):
        if isinstance(asker, str):
            return ways[asker]
        for need in needs:
            if need.brings and need.package == asker and need.asker not in ways:
                ways[need.asker] = (*ways[asker], _title(need.asker))
                queue.append(need.asker)
    return ()


def _later(plan: Plan | None, package: InstalledPackage) -> tuple[Rejection, ...]:
    framework = framework_named(package.name)
    rejected = [r for r in plan.rejected if r.build.package == framework.name] if plan and framework else []
    return tuple(r for r in rejected if numbers(r.build.version) > numbers(package.version))
