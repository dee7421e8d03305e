"""Choose the plan in a lock that runs on a machine. The rules judge it; nothing is solved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from conda_gpuenv.catalog.compat import COMPAT_PACKAGE, compat_hint, with_compat
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.catalog.rules import driver_needed, judge_build, judge_cuda, judge_glibc, judge_machine
from conda_gpuenv.machine.host import host_macos
from conda_gpuenv.models.findings import Code, Finding, Refusal, errors
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.versions import at_least, numbers
from conda_gpuenv.resolve.gpu_packages import known_builds_of
from conda_gpuenv.resolve.wheel_tags import glibc_of, macos_of


def _judge_macos(plan: Plan) -> list[Finding]:
    needs = [(p.lower_bound("__osx"), p.name) for p in plan.conda]
    needs += [(macos_of(p.filename), p.name) for p in plan.pip]
    needed, name = max(needs, key=lambda need: numbers(need[0] or ""))
    if needed and (here := host_macos()) and not at_least(here, needed):
        return [Finding(Code.UNSATISFIABLE, f"{name} needs macOS {needed}, and this Mac has {here}.")]
    return []


def _as_seen_from(plan: Plan, machine: Machine) -> Machine:
    return with_compat(machine, next((p.version for p in plan.conda if p.name == COMPAT_PACKAGE), None))


def judge_plan(plan: Plan, machine: Machine) -> list[Finding]:
    if machine.is_mac:
        return _judge_macos(plan)
    machine = _as_seen_from(plan, machine)
    needs = {f"{p.name} {p.version}": p.lower_bound("__glibc") for p in plan.conda}
    needs |= {f"{p.name} {p.version}": glibc_of(p.filename) for p in plan.pip}
    most_demanding = max(needs, key=lambda name: numbers(needs[name] or ""), default="")
    findings = []
    if plan.cuda:
        findings += judge_machine(machine)
        findings += [finding for build in plan.builds for finding in judge_build(build, machine)]
        findings += judge_cuda(plan.cuda, machine)
    for build in known_builds_of([p for p in plan.pip if package_named(p.name)], machine.platform).values():
        findings += judge_build(build, machine)
    return findings + judge_glibc(most_demanding, needs.get(most_demanding), machine)


def choose_locked_plan(plans: Sequence[Plan], machine: Machine) -> Plan:
    """The plan made for these very cards if it runs; else the one with the newest CUDA that does.

    A machine with a card never gets a CPU plan, and one without gets no other.
    """
    names = ", ".join(f"{plan.target.name} ({plan.target.platform})" for plan in plans)
    hint = "Add this machine to the spec (`conda gpuenv detect` prints its table), and lock again."
    native = [plan for plan in plans if plan.target.platform == machine.platform]
    if not native:
        message = f"The lock has no plan for {machine.platform}: only {names}."
        raise Refusal.of(Code.UNSATISFIABLE, message, hint)
    suited = [plan for plan in native if bool(plan.target.gpus) == bool(machine.gpus)]
    if any(not plan.target.gpus for plan in native) and machine.gpus:
        hint += " To leave the card unused, take the CPU plan with --cpu."
    if not suited:
        kind = "GPU" if machine.gpus else "CPU"
        hint = hint if machine.gpus else "Add a target with cpu = true to the spec, and lock again."
        message = f"The lock holds no {kind} plan for {machine.platform}: only {names}."
        raise Refusal.of(Code.UNSATISFIABLE, message, hint)

    def preference(plan: Plan) -> tuple[object, ...]:
        findings = judge_plan(plan, machine)
        made_for_these = set(machine.capabilities) <= set(plan.target.capabilities)
        is_own = plan.target.name == machine.name or plan.target.driver == machine.driver
        return (-len(errors(findings)), -len(findings), made_for_these, is_own, numbers(plan.cuda or ""))

    best = max(suited, key=preference)
    findings = judge_plan(best, machine)
    if faults := errors(findings):
        hint += compat_hint(machine, needed) if (needed := driver_needed(faults)) else ""
        lead = f"No plan in the lock runs on this machine. The nearest is {best.target.name}: "
        raise Refusal(replace(faults[0], message=lead + faults[0].message, hint=hint), *faults[1:])
    return replace(
        best, target=replace(_as_seen_from(best, machine), name=best.target.name), findings=tuple(findings)
    )
