"""The best set of builds that the rules admit and that has not failed. No solver is asked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.models.findings import Code, Finding, errors
from conda_gpuenv.models.plan import Rejection
from conda_gpuenv.resolve.attempt.package_rules import narrow
from conda_gpuenv.resolve.attempt.ranking import CandidateFilter
from conda_gpuenv.resolve.candidates.candidate import Candidate
from conda_gpuenv.resolve.conflicts import Conflict, Kind, distance
from conda_gpuenv.resolve.constraints import Files, Selection
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.requirements import FrameworkRequirement

# For each framework, its candidates from the best on, and whether each is still in the running.
Offers = Mapping[Framework, Mapping[Candidate, bool]]


def files_of(candidates: Sequence[Candidate]) -> tuple[Files, ...]:
    """What tells a set of builds from every other, in any attempt."""
    return tuple(candidate.build.identities for candidate in candidates)


class Builds:
    def __init__(self, problem: Problem, judged: CandidateFilter | None = None) -> None:
        """`judged` may come from an earlier attempt with the same requirements."""
        self._problem, self.filter = problem, judged or CandidateFilter(problem)
        self._wanted = list(problem.requirements.frameworks.values())
        self._selection = problem.constraints.selection or Selection()
        self._misfits: dict[tuple[Candidate, ...], list[Finding]] = {}  # rejected by the rules, as a set
        self.exhausted = set(problem.constraints.exhausted)
        self.best = next(self._untried(), None)
        # One that was passed over beside an earlier build of another framework is not used up.
        self.exhausted -= set(files_of(self.best.candidates if self.best else ()))

    def offers(self) -> Offers:
        ranked = [self.filter.ranked(wanted) for wanted in self._wanted]
        left = [
            [c for c in each if c.build.identities not in self.exhausted and self.filter.may_work(c)]
            for each in ranked
        ]

        def has_partners(candidate: Candidate, own: int) -> bool:
            """Only their metadata tells the CUDA of builds that the catalog lacks."""
            return candidate.build.evidence == "inferred" or all(
                any(
                    other.build.evidence == "inferred"
                    or not errors(self.filter.combine((candidate, other)).findings)
                    for other in others
                )
                for others in (*left[:own], *left[own + 1 :])
            )

        return {
            wanted.framework: {c: c in left[own] and has_partners(c, own) for c in ranked[own]}
            for own, wanted in enumerate(self._wanted)
        }

    def conflict(self) -> Conflict:
        """Why the rules rejected the candidate, or failing that the set, that came nearest to working."""
        findings = self._nearest_faults()
        limited = {self.filter.limited[finding] for finding in findings if finding in self.filter.limited}
        return Conflict(Kind.BUILDS, tuple(findings), frozenset(limited))

    def rejections(self, winner: BuildSet) -> Iterator[Rejection]:
        """Why each build that ranks before a chosen one lost."""
        reasons = {files: found[0] for key, found in self._misfits.items() for files in files_of(key)}
        struck = reversed(list(self._problem.constraints.struck_sets.items()))
        reasons |= {files: conflict.findings[0] for key, conflict in struck for files in key}
        for chosen, wanted in zip(winner.candidates, self._wanted, strict=True):
            selected = self._selection.version_of(chosen.framework)
            for candidate in map(self.filter.judged, self.filter.ranked(wanted)):
                if candidate is chosen:
                    break
                found = [*self.filter.rejected.get(candidate, ()), reasons.get(candidate.build.identities)]
                if selected and self.filter.is_passed_over(candidate, selected):
                    bound = "up to" if candidate.version > selected else "from"
                    message = f"The pip dependencies accept {chosen.framework.name} only {bound} {selected}."
                    found.append(Finding(Code.UNSATISFIABLE, message))
                if reason := next(filter(None, [*found, *self.filter.combine((candidate,)).findings]), None):
                    yield Rejection(candidate.build, reason)

    def _untried(self, chosen: tuple[Candidate, ...] = ()) -> Iterator[BuildSet]:
        """The untried sets that start with `chosen`, best first. The first framework has first pick."""
        build_set = narrow(self.filter.combine(chosen), self._problem.requirements.packages, self._problem)
        if faults := errors(build_set.findings):
            self._misfits[chosen] = faults
        elif len(chosen) < len(self._wanted):
            wanted, passed = self._wanted[len(chosen)], set[Files]()
            for candidate in self.filter.usable(wanted, self._selection.version_of(wanted.framework)):
                for found in self._untried((*chosen, candidate)):
                    self.exhausted |= passed
                    yield found
                passed.add(candidate.build.identities)
        elif files_of(chosen) not in self._problem.constraints.struck_sets:
            yield build_set

    def _nearest_faults(self) -> list[Finding]:
        for wanted in self._wanted:
            if not any(self.filter.usable(wanted)):
                rejected = [f for c, f in self.filter.rejected.items() if c.framework is wanted.framework]
                return min(rejected, key=distance) if rejected else [self._nothing_offered(wanted)]
        most = max(map(len, self._misfits), default=0)
        nearest = [faults for key, faults in self._misfits.items() if len(key) == most]
        return min(
            nearest,
            key=len,
            default=[
                Finding(
                    Code.UNSATISFIABLE, "No build of that version has a solution with the other packages."
                )
            ],
        )

    def _nothing_offered(self, wanted: FrameworkRequirement) -> Finding:
        problem, anything = self._problem, FrameworkRequirement(wanted.framework)
        kind = "CPU" if problem.requirements.cpu else "GPU"
        message = f"No {kind} build of {wanted} is on offer for {problem.machine.platform}."
        if versions := sorted({candidate.version for candidate in self.filter.ranked(anything)}):
            span = " to ".join(dict.fromkeys([str(versions[0]), str(versions[-1])]))
            message += f" The sources have {span}."
        elif problem.finder.find(anything, cpu=True):
            return Finding(Code.CPU_BUILD, f"{message} The sources have only CPU builds.")
        return Finding(Code.UNSATISFIABLE, message, "Check the version, the channels and the indexes.")
