"""The planner's one loop: after each conflict, the first remedy that applies steers the next attempt."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence

from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.conflicts import Conflict, Kind
from conda_gpuenv.resolve.problem import Problem

log = logging.getLogger(__name__)

# Gives the problem to attempt next, or None if it does not apply.
Remedy = Callable[[Attempt, Conflict], Problem | None]


def search(problem: Problem, remedies: Sequence[Remedy]) -> Attempt:
    """Return the attempt that gave a plan, or else the last one."""
    attempt = Attempt(problem)
    while isinstance(conflict := attempt.outcome, Conflict) and conflict.kind is not Kind.CARD:
        if is_out_of_time(problem):
            break
        for remedy in remedies:
            changed = remedy(attempt, conflict)
            if changed and changed.constraints != attempt.problem.constraints:
                break
        else:
            break
        cause = conflict.findings[0].message if conflict.findings else "The solved packages need more."
        log.debug("%s\nNext: %s", cause, remedy.__name__.replace("_", " "))
        attempt = Attempt(changed, (*attempt.earlier, attempt))
    return attempt


def is_out_of_time(problem: Problem) -> bool:
    return time.monotonic() > problem.deadline
