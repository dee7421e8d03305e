"""Rank a framework's candidates, and strike out those that the rules reject."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from packaging.requirements import Requirement
from packaging.version import Version

from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.catalog.lookup import is_shipped
from conda_gpuenv.models.findings import Code, Finding, errors, warning
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.resolve.as_of import nearest_first
from conda_gpuenv.resolve.attempt.framework_packages import catalog_limits, lacking_companions
from conda_gpuenv.resolve.candidates.candidate import Candidate
from conda_gpuenv.resolve.conda.dates import days_by_version
from conda_gpuenv.resolve.cuda.build_set import BuildSet, combine
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.requirements import FrameworkRequirement
from conda_gpuenv.spec.ranges import overlap

log = logging.getLogger(__name__)


class CandidateFilter:
    """Judges a candidate only when the search reaches it, since that may take a request for its metadata."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.requirements = problem, problem.requirements
        self._pip_dependencies = parse_requirements(problem.requirements.pip)
        self._judged: dict[Candidate, Candidate] = {}  # as listed → with what its metadata adds
        self._combined: dict[tuple[Candidate, ...], BuildSet] = {}
        self._released: dict[str, dict[Version, date | None]] = {}
        self.rejected: dict[Candidate, list[Finding]] = {}  # cannot work even alone
        self.limited: dict[Finding, str] = {}  # the listed package that such a finding is about

    def ranked(self, requirement: FrameworkRequirement) -> list[Candidate]:
        """Every candidate that the requirement admits, best first."""
        cpu, framework = self._problem.requirements.cpu, requirement.framework
        preferred = self._problem.preferences.frameworks.get(framework.name)
        at_most = self._problem.preferences.at_most
        found = self._problem.finder.find(requirement, cpu=cpu)
        if self._problem.requirements.uses_pytorch_cuda and not cpu:
            found = [candidate for candidate in found if candidate.uses_pytorch_cuda] or found
        if cpu:
            found = [c for c in found if not c.build.cuda or c.wheel_name == framework.cpu_wheel]

        versions = sorted({candidate.version for candidate in found}, reverse=True)
        if self._problem.requirements.as_of:
            versions = self._by_day(framework, found)
        rank = {version: -position for position, version in enumerate(versions)}

        def preference(candidate: Candidate) -> tuple[object, ...]:
            build = candidate.build
            return (
                not (cpu and build.cuda),  # a GPU build runs on a CPU too, at several GB more
                (build.version, build.source) == preferred,
                preferred is not None and build.version == preferred[0],  # from another source
                bool(preferred and at_most and numbers(build.version) < numbers(preferred[0])),
                rank[candidate.version],
                build.cuda is not None,
                is_shipped(build),  # what this user has scanned must not sway a team's lock
                build.source == "conda",
                numbers(build.cuda or ""),
            )

        return sorted(found, key=preference, reverse=True)

    def _by_day(self, framework: Framework, found: Sequence[Candidate]) -> list[Version]:
        """The version of the day or of the loosened pin, then the others from the nearest on."""
        finder, as_of = self._problem.finder, self._problem.requirements.as_of
        if framework.name not in self._released:
            self._released[framework.name] = days_by_version(finder.conda, framework.conda.name) | {
                version: release.day
                for family in framework.wheels
                for version, release in releases_of(finder.network, family.name).items()
                if release.day and not version.is_prerelease
            }
        released = self._released[framework.name]
        versions = {candidate.version for candidate in found}
        is_dated = any(released.values()) and as_of.day_for(framework.name) < date.max
        wanted = as_of.version_for(framework.name, released if is_dated else dict.fromkeys(versions))
        return nearest_first(versions, wanted)

    def usable(
        self, requirement: FrameworkRequirement, selected: Version | None = None
    ) -> Iterator[Candidate]:
        """The candidates that could work alone: the best, those with a warning, those that uv passed over."""
        with_warning, passed_over = [], []
        for listed in self.ranked(requirement):
            if selected and self.is_passed_over(listed, selected):
                passed_over.append(listed)
            elif (candidate := self.judged(listed)) in self.rejected:
                continue
            elif self.combine((candidate,)).findings:
                with_warning.append(candidate)
            else:
                yield candidate
        yield from with_warning
        left = [candidate for candidate in map(self.judged, passed_over) if candidate not in self.rejected]
        yield from sorted(left, key=lambda candidate: bool(self.combine((candidate,)).findings))

    def is_passed_over(self, candidate: Candidate, selected: Version) -> bool:
        """uv selects the newest version that the pip dependencies accept, or with a day the nearest."""
        is_dated = bool(self._problem.requirements.as_of)
        return candidate.version != selected if is_dated else candidate.version > selected

    def may_work(self, listed: Candidate) -> bool:
        """Whether nothing known so far rules the candidate out. Unlike `usable`, this asks no server."""
        if listed in self._judged:
            return self._judged[listed] not in self.rejected
        return listed.build.evidence == "inferred" or not self._faults(listed)

    def combine(self, candidates: tuple[Candidate, ...]) -> BuildSet:
        if candidates not in self._combined:
            self._combined[candidates] = combine(candidates, self._problem)
        return self._combined[candidates]

    def judged(self, listed: Candidate) -> Candidate:
        """The candidate with what its metadata adds. If it has faults, they are now in `rejected`."""
        if listed not in self._judged:
            candidate, faults = self._judge(listed)
            self._judged[listed] = candidate
            if faults:
                log.debug("Ruled out: %s", faults[0].message)
                self.rejected[candidate] = faults
        return self._judged[listed]

    def _judge(self, candidate: Candidate) -> tuple[Candidate, list[Finding]]:
        faults = self._faults(candidate)
        if faults and candidate.build.evidence != "inferred":
            return candidate, faults
        candidate = self._problem.finder.with_metadata(candidate, self._problem.machine)
        if unreachable := self._problem.finder.vendors.unreachable.get(candidate.vendor):
            return candidate, [Finding(unreachable.code, unreachable.message, unreachable.hint)]
        faults = self._faults(candidate)
        if faults and candidate.is_private:
            # Another wheel's kernels are a poor reason to refuse a private one. The scan will tell.
            build = replace(candidate.build, kernels=None, broken=None)
            message = (
                f"{build} is not in the catalog, and the nearest build there does not serve these cards."
            )
            doubt = warning(Code.NOTE, message, "`create` and `lock` scan it, and refuse it if it does not.")
            unmeasured = replace(candidate, build=build, warnings=(doubt,))
            if not self._faults(unmeasured):
                return unmeasured, []
        return candidate, faults

    def _faults(self, candidate: Candidate) -> list[Finding]:
        faults, build = errors(self.combine((candidate,)).findings), candidate.build
        cuda = self._problem.requirements.frameworks[candidate.framework.name].cuda
        if cuda and not self._problem.requirements.cpu and not f"{build.cuda}.".startswith(f"{cuda}."):
            message = f"{build} is not the CUDA {cuda} build that is asked for."
            faults.append(Finding(Code.UNSATISFIABLE, message))
        if candidate.packages and not faults:
            faults += lacking_companions(candidate, self._problem)
        for limit in map(Requirement, catalog_limits(candidate)):
            for asked in self._pip_dependencies:
                ranges = str(asked.specifier) or "*", str(limit.specifier)
                if asked.name == limit.name and not asked.marker and not overlap(*ranges):
                    asker = self._problem.requirements.spec.place("dependencies.pip")
                    message = (
                        f"{build} does not work with {asked}, which {asker} asks for. "
                        f"It does not declare that, so conda-gpuenv's catalog sets the limit {limit}."
                    )
                    faults.append(Finding(Code.UNSATISFIABLE, message))
                    self.limited[faults[-1]] = asked.name
        return faults
