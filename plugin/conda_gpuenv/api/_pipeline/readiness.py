"""The mark of an environment whose last check found nothing. It spares the work that would end the same."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from conda_gpuenv import __version__
from conda_gpuenv.api._pipeline.holding import installed_lock
from conda_gpuenv.api._pipeline.locks.planning import folder_fingerprints
from conda_gpuenv.api._pipeline.locks.staleness import local_changes
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.lockfile import Lock, fingerprint
from conda_gpuenv.models.findings import Refusal, redact
from conda_gpuenv.models.plan import Adaptation, Plan
from conda_gpuenv.models.spec import Inference, Spec
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.origin import ORIGIN_PATH
from conda_gpuenv.resolve.conda.channel_policy import configured_channels
from conda_gpuenv.resolve.locked import choose_locked_plan
from conda_gpuenv.storage import write_atomically

READY = ORIGIN_PATH.with_name("ready")


@dataclass(frozen=True)
class Mark:
    inputs: str = ""  # a hash of all that the plan was solved from, but for the target
    adapted: tuple[Adaptation, ...] = ()  # these two are not in a lock
    inferred: tuple[Inference, ...] = ()
    probed: frozenset[str] = frozenset()  # the modules and distributions that the imports looked for


def read_mark(prefix: Path) -> Mark | None:
    """None once packages have come or gone by other hands. One that cannot be read spares no solve."""
    with suppress(OSError, ValueError, TypeError):
        checked, inputs, adapted, inferred, probed = json.loads((prefix / READY).read_bytes())
        if checked != _contents(prefix):
            return None
        adaptations = tuple(Adaptation(*fields) for fields in adapted)
        return Mark(inputs, adaptations, tuple(Inference(*fields) for fields in inferred), frozenset(probed))
    return Mark() if (prefix / READY).exists() else None


def write_mark(prefix: Path, planner: Planner, plan: Plan, probed: set[str]) -> None:
    inputs = _inputs(planner, Lock("", {plan.target.name: plan}))
    adapted, inferred = ([*map(astuple, each)] for each in (plan.adapted, plan.inferred))
    with suppress(OSError):  # then the next update solves and checks again
        fields = [_contents(prefix), inputs, adapted, inferred, sorted(probed)]
        write_atomically(prefix / READY, redact(json.dumps(fields)))


def _contents(prefix: Path) -> str:
    environment = Environment(prefix)
    packages = (*environment.conda_packages.values(), *environment.distributions.values())
    return hashlib.sha256(repr([package.metadata.name for package in packages]).encode()).hexdigest()


def settled_plan(planner: Planner, prefix: Path) -> Plan | None:
    """The installed plan, if nothing that it was solved from has changed. A solve would only keep it."""
    mark = read_mark(prefix)
    lock = installed_lock(prefix) if mark and mark.inputs else None
    if not (mark and lock and mark.inputs == _inputs(planner, lock)):
        return None
    lock = replace(lock, folders=folder_fingerprints(lock, planner.spec.project))  # `inputs` covers those
    machine, plans = planner.one_machine(), list(lock.plans())
    if [plan.target.to_json() for plan in plans] != [machine.to_json()]:
        return None
    if any(local_changes(lock, planner.spec)):
        return None
    with suppress(Refusal):  # the catalog has learnt better
        return replace(choose_locked_plan(plans, machine), adapted=mark.adapted, inferred=mark.inferred)
    return None


def _inputs(planner: Planner, lock: Lock) -> str:
    spec = planner.source
    if not isinstance(spec, Spec):
        return ""
    indexes = planner.network.settings
    inputs = (
        __version__,
        fingerprint(spec, cpu=planner.request.cpu),
        [*map(redact, configured_channels())],
        (indexes.indexes, indexes.find_links, indexes.ask_vendors, indexes.vendor_mirrors),
        [pin.limit for pin in planner.pins],
        folder_fingerprints(lock, spec.project),
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()
