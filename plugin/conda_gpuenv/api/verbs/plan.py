"""Plan, and change nothing."""

from conda_gpuenv.api._pipeline.planner import Planner, PlanResult
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.progress import SILENT, Progress


def plan(request: Request, *, progress: Progress = SILENT) -> PlanResult:
    """Plan for the named or described machine; else for each of the spec's targets; else for this machine."""
    planner = Planner(request, progress)
    planner.obey_pins()
    return planner.plan_each(planner.machines(), {})
