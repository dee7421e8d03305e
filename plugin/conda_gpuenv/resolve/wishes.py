"""Solving with preferences: loosen those in conflict together, then pin again what can be."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from conda_gpuenv.resolve.conflicts import Kind, Unsolvable

_Solution = TypeVar("_Solution")
_Option = TypeVar("_Option")
# For pinning again. Those that are left then take any version.
_MAX_SOLVES = 30


class Wish(NamedTuple):
    """A constraint that is given up where it leaves no solution."""

    name: str
    line: str
    instead: Sequence[str] = ()  # the next best, each admitting more than the one before


def solve_wishing(
    solve: Callable[[Sequence[str]], _Solution],
    wishes: Sequence[Wish],
    is_met: Callable[[_Solution, Wish], bool] = lambda solution, wish: False,
) -> tuple[_Solution, list[str]]:
    """Return a solution and the lines that it meets. Of two wishes that clash, the earlier is met.

    `is_met` spares the solves for wishes that a solution meets by itself.
    """
    kept, lines = list(wishes), [wish.line for wish in wishes]
    while isinstance(solution := _outcome(solve, lines), Unsolvable):
        unnamed = [wish for wish in kept if not solution.conflict.names(wish.name)]
        if unnamed == kept:
            raise solution
        if len(kept) < len(wishes):  # a second conflict: see whether any wish is to blame at all
            solve(())
        kept, lines = unnamed, [wish.line for wish in unnamed]

    solves = 0

    def pinning(*more: str) -> _Solution:
        nonlocal solves
        solves += 1
        return solve([*lines, *more])

    groups = [[wish for wish in wishes if wish not in kept]]
    while groups and solves < _MAX_SOLVES:
        group = groups.pop()
        more = [wish.line for wish in group]
        if all(is_met(solution, wish) for wish in group):
            lines += more
        elif not isinstance(found := _outcome(lambda more: pinning(*more), more), Unsolvable):
            solution, lines = found, [*lines, *more]
        elif len(group) > 1:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        elif line := first_solvable(pinning, group[0].instead):
            solution, lines = pinning(line), [*lines, line]
    return solution, lines


def first_solvable(solve: Callable[[_Option], object], options: Sequence[_Option]) -> _Option | None:
    """Bisect, since each option admits all that those before it do. The solvers remember their answers."""
    first = bisect_left(options, True, key=lambda option: not isinstance(_outcome(solve, option), Unsolvable))
    return options[first] if first < len(options) else None


def _outcome(solve: Callable[[_Option], _Solution], option: _Option) -> _Solution | Unsolvable:
    try:
        return solve(option)
    except Unsolvable as failure:
        if failure.conflict.kind is Kind.SOURCE:  # each further try would run that build again
            raise
        return failure
