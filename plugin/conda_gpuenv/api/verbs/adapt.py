"""Give the result of `--adapt` as a spec."""

from __future__ import annotations

from dataclasses import dataclass, replace

from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request, Result
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Spec


@dataclass(frozen=True)
class AdaptResult(Result):
    plan: Plan
    spec: Spec  # with the changed pins, so that it gives the plan without `--adapt`


def adapt(request: Request, *, progress: Progress = SILENT) -> AdaptResult:
    """Change as few of the file's pins as the machine needs. Nothing is written."""
    planner = Planner(replace(request, adapt=True), progress)
    plan = planner.plan_one()
    return AdaptResult(planner.findings(*plan.findings), plan, planner.resolver.adapted_spec(plan))
