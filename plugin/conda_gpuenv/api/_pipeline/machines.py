"""The machine that a request means: a file's target, a described machine, or this one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, replace

from conda_gpuenv.machine.targets import describe_machine
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.machine import PLATFORMS, Machine
from conda_gpuenv.models.spec import Spec, TargetSpec


def spec_target(spec: Spec, name: str) -> Machine:
    return describe_machine(name=name, where=f"{spec.file}: targets.{name}", **asdict(spec.targets[name]))


def described(given: TargetSpec, base: Machine | None = None) -> Machine:
    """The machine that `given` describes. What it leaves out comes from `base`."""
    if base and given == TargetSpec():
        return base
    platform = given.platform
    if base and not platform and base.platform in PLATFORMS and not (base.is_mac and given.gpus):
        platform = base.platform
    machine = describe_machine(
        name=base.name if base else "described",
        gpus=given.gpus,
        driver=given.driver,
        platform=platform,
        glibc=base.glibc if base and given.glibc is None else given.glibc,
        where="--",
    )
    if base is None or machine.is_mac:
        return machine
    return replace(machine, gpus=machine.gpus or base.gpus, driver=machine.driver or base.driver)


def no_gpu(machine: Machine, targets: Collection[str], detected: list[Finding], *, has_cpu: bool) -> Refusal:
    """The refusal for a machine without a card, with what the user can do instead."""
    if machine.name in targets:
        hint = f'Set targets.{machine.name}.gpus, as in gpus = ["RTX 3060"], or set cpu = true there.'
        return Refusal.of(Code.NO_GPU, f"The target {machine.name} names no GPU.", hint)
    reason = next((finding for finding in detected if finding.code is Code.NO_GPU), None)
    message = reason.message if reason else "No NVIDIA GPU was found on this machine."
    pick = "add it to the spec, and pick it with --target NAME"
    if targets:
        pick = f"pick a target: --target {'|'.join(targets)}"
    hint = f'Either\n- describe the machine that will run it: --gpu "RTX 3060" --driver 535\n- {pick}'
    if has_cpu:
        hint += "\n- take CPU builds: --cpu"
    return Refusal(Finding(Code.NO_GPU, message, hint), *(f for f in detected if f is not reason))
