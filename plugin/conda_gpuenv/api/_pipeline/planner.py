"""From a request to plans. `Planner.verify` is the only loop that plans again."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import astuple, dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING

from conda_gpuenv.api._pipeline.machines import described, no_gpu, spec_target
from conda_gpuenv.api.values import Request, Result
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.lockfile import Lock, read_lock
from conda_gpuenv.lockfile.parts import chosen_parts, plan_with
from conda_gpuenv.machine.detection import Detection
from conda_gpuenv.machine.targets import current_machine
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import Plan, Preferences
from conda_gpuenv.models.spec import Inference, ReadOptions, Spec
from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.resolve.hashes import check_hashes, hashes_by_name
from conda_gpuenv.resolve.locked import choose_locked_plan
from conda_gpuenv.spec.loading import load_recipe
from conda_gpuenv.spec.problems import choices
from conda_gpuenv.storage import recall, remember

if TYPE_CHECKING:
    from conda_gpuenv.install.user_pins import UserPin
    from conda_gpuenv.resolve.resolver import Resolver


@dataclass(frozen=True)
class PlanResult(Result):
    spec: Spec
    targets: tuple[tuple[Machine, Plan | Finding], ...]  # for each, its plan or the cause of its refusal

    @property
    def plans(self) -> list[Plan]:
        return [plan for _, plan in self.targets if isinstance(plan, Plan)]


def _cpu_only(machine: Machine) -> Machine:
    """A machine without cards is planned with CPU builds."""
    return replace(machine, gpus=(), driver=None)


def read_spec(request: Request, text: str | None = None) -> Spec:
    """Read the request's file or recipe. `text` stands in for the file's content."""
    sources, offline = request.settings.recipe_sources, request.settings.offline
    if request.recipe:
        return load_recipe(request.recipe, request.options, recipe_sources=sources, offline=offline)
    return load_spec(str(request.file), request.options, recipe_sources=sources, offline=offline, text=text)


class Planner:
    """One call's file, indexes, resolver and detected machine, each read once."""

    def __init__(
        self,
        request: Request,
        progress: Progress,
        source: Spec | Lock | None = None,
        *,
        text: str | None = None,
    ) -> None:
        """`text` stands in for the content of the request's file."""
        self.request, self.progress, self.text = request, progress, text
        self.source: Spec | Lock
        # An existing environment's target and versions, where the call names no others.
        self.default_machine: Machine | None = None
        self.preferences: Preferences | None = None
        self.pins: list[UserPin] = []
        if source:
            self.source = source
        elif not request.has_source:
            raise Refusal.of(Code.USAGE, "A file, a recipe or a lock must be named.")
        elif request.lock:
            self.source = read_lock(Path(request.lock))
        else:
            self.source = read_spec(request, text)
        self.notes: list[Finding] = []  # on the machine and the file that were chosen
        target, known = request.target, self.source.targets
        if target and target not in known:
            message = f'{request.lock or self.spec.file} has no target "{target}".'
            add = f"Add a [targets.{target}] table, or leave --target out."
            raise Refusal.of(Code.INVALID_SPEC, message, choices(target, known) if known else add)

    def reading(self, options: ReadOptions) -> Planner:
        """A planner of the same file under other flags. It shares what has been read, if that holds."""
        other = copy(self)
        other.notes = []
        if options != self.spec.options:
            other.request = self.request.with_options(options)
            other.source = read_spec(other.request, self.text)
            vars(other).pop("resolver", None)
            vars(other).pop("cures", None)
            if other.source.sources != self.source.sources:
                vars(other).pop("network", None)
        return other

    def of(self, spec: Spec) -> Planner:
        """A planner of another spec, for the same machine and within the same pins."""
        target = self.request.target if self.request.target in spec.targets else None  # a lock has more
        other = Planner(replace(self.request, lock=None, target=target), self.progress, spec)
        other.default_machine, other.preferences, other.pins = (
            self.default_machine,
            self.preferences,
            self.pins,
        )
        return other

    @property
    def spec(self) -> Spec:
        if isinstance(self.source, Lock):
            raise Refusal.of(Code.USAGE, "A lock cannot be planned again.", "Name its spec.")
        return self.source

    @cached_property
    def network(self) -> Network:
        return Network(self.request.settings.indexes(self.source.sources, user_first=bool(self.request.lock)))

    @cached_property
    def resolver(self) -> Resolver:
        from conda_gpuenv.resolve.resolver import Resolver  # slow to import, and a lock needs none

        ask_vendors = self.network.settings.ask_vendors is not False
        spec = self.spec
        if spec.inferred or self.cures:
            from conda_gpuenv.resolve.adapt.cures import confirmed, with_cure

            spec = confirmed(spec, self.network)
            spec = reduce(with_cure, self.cures, spec)
        return Resolver(spec, self.network, ask_vendors=ask_vendors)

    @cached_property
    def cures(self) -> tuple[Inference, ...]:
        """What failed imports have taught about this spec, so that a plan, a lock and `init` have it too."""
        known = recall("cures", self._cures_key) if self.spec.options.adapt else None
        return tuple(Inference(*fields) for fields in known or ())

    @property
    def _cures_key(self) -> str:
        spec = self.spec
        asked = (
            spec.python,
            spec.frameworks,
            spec.cuda,
            spec.conda,
            spec.pip,
            spec.constraints,
            spec.overrides,
        )
        return repr((spec.folder, asked, spec.sources, spec.as_of, spec.survey))

    def learn(self, cures: Sequence[Inference]) -> None:
        days, self.cures = self.resolver.days, tuple(cures)
        del self.resolver
        self.resolver.days = days

    def remember_cures(self) -> None:
        remember("cures", self._cures_key, list(map(astuple, self.cures)))

    @cached_property
    def here(self) -> Detection:
        return current_machine()

    def obey_pins(self, prefix: Path | None = None) -> None:
        """Plan within the user's pins for `prefix` or a new environment."""
        from conda_gpuenv.install.user_pins import read_pins  # it needs conda

        self.pins = read_pins(prefix)

    def findings(self, *first: Finding) -> tuple[Finding, ...]:
        """`first`, then the planner's notes and the spec's warnings, each once."""
        of_spec = () if self.request.lock else self.spec.findings
        return tuple(dict.fromkeys((*first, *self.notes, *of_spec)))

    def machines(self) -> list[Machine]:
        """The one machine that the request names or describes, else the spec's targets, else this one."""
        request, spec = self.request, self.spec
        if request.target or request.machine.gpus or not spec.targets:
            return [self._machine(spec_target(spec, request.target) if request.target else None)]
        machines = [described(request.machine, spec_target(spec, name)) for name in spec.targets]
        for machine in machines:
            if not (machine.gpus or machine.is_mac or request.cpu or self._is_for_cpu(machine)):
                raise no_gpu(machine, spec.targets, [], has_cpu=True)
        return [machine if machine.gpus and not request.cpu else _cpu_only(machine) for machine in machines]

    def _is_for_cpu(self, machine: Machine) -> bool:
        target = self.source.targets.get(machine.name)
        return not target.target.gpus if isinstance(target, Plan) else bool(target and target.cpu)

    def _machine(self, named: Machine | None) -> Machine:
        """The request's description over the named target, or else over this machine."""
        named = named or self.default_machine
        base, detected = (named, []) if named or self.request.machine.gpus else self.here
        machine = described(self.request.machine, base)
        if self.request.cpu or machine.is_mac or (named and not machine.gpus and self._is_for_cpu(named)):
            return _cpu_only(machine)
        if not machine.gpus:
            source = self.source
            has_cpu = isinstance(source, Spec) or any(not p.target.gpus for p in source.targets.values())
            raise no_gpu(machine, source.targets, detected, has_cpu=has_cpu)
        self.notes += detected
        if machine.driver is None:
            self.notes += [note("No driver is given, so a recent one is assumed.", "Name it with --driver.")]
        return machine

    def one_machine(self) -> Machine:
        """The machine that `plan_one` solves a spec for."""
        return self._machine(spec_target(self.spec, self.request.target) if self.request.target else None)

    def plan_one(self, keep: Preferences | None = None) -> Plan:
        """Solve for one machine, staying close to `keep`, or choose among a lock's plans."""
        target, default = self.request.target, self.default_machine
        if isinstance(self.source, Spec):
            return self._resolve(self.one_machine(), keep)
        plans = [self.source.targets[target]] if target else list(self.source.targets.values())
        named = plans[0].target if target else default
        if not self.request.cpu and self._takes_cpu_plan(plans, named):
            self.request = replace(self.request, cpu=True)
        return self._choose(self.source, [plan.target.name for plan in plans], self._machine(named))

    def _choose(self, lock: Lock, targets: list[str], machine: Machine) -> Plan:
        """The best plan among those of `targets` with the request's extras and groups."""
        parts, plans, lacking = chosen_parts(lock, self.request.options), [], list[Finding]()
        for name in targets:
            try:
                plans.append(plan_with(lock, name, parts))
            except Refusal as refusal:
                if (own := lock.targets[name].target).platform == machine.platform and bool(own.gpus) == bool(
                    machine.gpus
                ):
                    lacking += refusal.findings
        try:
            return choose_locked_plan(plans, machine)
        except Refusal as refusal:
            raise Refusal(*(lacking or refusal.findings)) from None

    def _takes_cpu_plan(self, plans: list[Plan], named: Machine | None) -> bool:
        """Whether to take a lock's CPU plan without --cpu. If so, a note or a warning may be added."""
        given, for_gpus = self.request.machine, [plan.target.name for plan in plans if plan.target.gpus]
        if not for_gpus:
            if given.gpus or (named is None and not self.here.has_no_card):
                message = "The plan has CPU builds only, so the NVIDIA card stays unused."
                self.notes.append(warning(Code.CPU_BUILD, message, "Lock a target that names the card."))
            return True
        if named or given.gpus or given.driver or not self.here.has_no_card:
            return False
        if shutil.which("sbatch"):  # a login node, whose jobs may well get a card
            return False
        platform = given.platform or self.here.machine.platform
        if not any(plan.target.platform == platform and not plan.target.gpus for plan in plans):
            return False
        hint = f"For a machine with a card, add --target {'|'.join(for_gpus)}."
        self.notes.append(note("This machine has no NVIDIA card, so it gets the lock's CPU plan.", hint))
        return True

    def plan_each(
        self,
        machines: list[Machine],
        locked: Mapping[str, Plan],
        *,
        pin: bool = False,
        beside: Sequence[Plan] = (),
    ) -> PlanResult:
        """Plan for each machine, close to its `locked` plan. One's refusal does not stop the others.

        Each follows the versions of the plans before it, and of those `beside`. With none to follow, the
        one with the newest versions that serve all comes first.
        """
        from conda_gpuenv.resolve.alignment import differences, preferences_like  # slow to import

        targets: list[tuple[Machine, Plan | Finding]] = []
        findings: list[Finding] = []
        several = len(machines) > 1
        plans = {plan.target.name: plan for plan in beside}
        model, notes = self._model_for(machines) if several and not (locked or beside) else (None, [])
        first = model.target if model else None
        for machine in sorted(machines, key=lambda m: (m != first, m.name not in locked, not m.gpus)):
            own, followed = locked.get(machine.name), [p for name, p in plans.items() if name != machine.name]
            followed.sort(key=lambda plan: (plan.target != first, not plan.target.gpus))
            keep = Preferences.from_plan(own) if own else None
            if model and machine == first:
                keep = Preferences.from_plan(model)
            elif followed:
                keep = preferences_like(followed, own)
            keep = keep and replace(keep, are_settled=own is not None)
            try:
                plan = self._resolve(machine, keep, f"Planning {machine.name}" if several else "Planning")
                plan = self.pin(plan, keep) if pin else plan
                targets.append((machine, plan))
                plans[machine.name] = plan
                gaps = differences(plan, followed[0], is_locked=bool(own)) if followed else notes
                found = (*plan.findings, *gaps)
            except Refusal as refusal:
                targets.append((machine, refusal.findings[0]))
                found = refusal.findings
            lead = f"Target {machine.name}: " if several else ""
            findings += [replace(finding, message=lead + finding.message) for finding in found]
        targets.sort(key=lambda target: machines.index(target[0]))
        return PlanResult(self.findings(*findings), self.spec, tuple(targets))

    def _model_for(self, machines: list[Machine]) -> tuple[Plan | None, list[Finding]]:
        """The plan for the others to follow, and a note on what it holds back."""
        from conda_gpuenv.resolve.alignment import holding_back, model_for, preferences_like  # slow to import

        def plan_like(plan: Plan, model: Plan) -> Plan:
            with suppress(Refusal):
                return self._resolve(
                    plan.target, preferences_like([model], None), f"Planning {plan.target.name}"
                )
            return plan

        alone = []
        for machine in sorted(machines, key=lambda machine: not machine.gpus):
            with suppress(Refusal):  # it is reported in its turn
                alone.append(self._resolve(machine, None, f"Planning {machine.name}"))
        if not alone:
            return None, []
        model = model_for(alone, plan_like)
        return model, list(holding_back(model, alone))

    def _resolve(self, machine: Machine, keep: Preferences | None, step: str = "Planning") -> Plan:
        from conda_gpuenv.install.user_pins import require_pins_met, within_pins  # it needs conda

        resolver, keep = self.resolver, keep or self.preferences or Preferences()
        keep = within_pins(keep, self.pins)
        with self.progress.step(step):
            try:
                return resolver.resolve(machine, replace(keep, pins=tuple(p.limit for p in self.pins)))
            except Refusal:
                if self.pins:  # a plan without them shows which of them is the cause, if any
                    require_pins_met(resolver.resolve(machine, keep).conda, self.pins)
                raise

    def verify(self, plan: Plan, keep: Preferences | None = None) -> Plan:
        """Read the files that the plan made assumptions about, and plan again until none is left."""
        if self.request.lock:
            return plan
        from conda_gpuenv.install.fetch.files import fetch
        from conda_gpuenv.install.package_scans import PackageScanner
        from conda_gpuenv.install.verify import learn
        from conda_gpuenv.resolve.attempt.package_rules import Unmeasured

        scanned: set[tuple[str, ...]] = set()
        packages = PackageScanner(self.network, self.progress)
        while learn(plan, self.resolver, self.progress, scanned) or packages.learn(plan):
            plan = self._resolve(plan.target, keep, "Planning again")
        if unlisted := {p.name for p in plan.pip if not p.sha256} & hashes_by_name(self.spec).keys():
            check_hashes(fetch(plan, self.network, self.progress, only=unlisted).plan, self.spec)
        return replace(plan, findings=tuple(f for f in plan.findings if not isinstance(f, Unmeasured)))

    def pin(self, plan: Plan, keep: Preferences | None = None) -> Plan:
        """Verify the plan, and fetch the files for which the index gave no hash."""
        from conda_gpuenv.install.fetch.files import fetch

        plan = self.verify(plan, keep)
        return fetch(plan, self.network, self.progress, only=plan.unhashed).plan
