"""Resolve around a vendor's prebuilt wheels. uv sees stubs, so nothing else can come from that vendor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from conda_gpuenv.indexes.index import served_size
from conda_gpuenv.indexes.metadata import read_metadata
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.conflicts import PYTHON, Conflict, Kind, Unsolvable
from conda_gpuenv.resolve.prebuilt.finder import Prebuilt
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolution, UvSolver
from conda_gpuenv.resolve.wheel_tags import best_wheel


class PrebuiltWheelSolver(UvSolver):
    """The problem's own solver, with each of these wheels as the only release of its package."""

    def __init__(self, problem: Problem, wheels: Sequence[Prebuilt]) -> None:
        super().__init__(problem.finder.network, problem.requirements.spec.folder)
        self._inner, self._vendors, self._wheels = problem.uv, problem.finder.vendors, wheels

    def solve(self, request: UvRequest, machine: Machine, expected: Mapping[str, str]) -> UvSolution:
        chosen = dict(self._choose(prebuilt, series(request.python), machine) for prebuilt in self._wheels)
        solution = self._inner.solve(replace(request, stubs=(*request.stubs, *chosen)), machine, expected)
        used = [package for package in chosen.values() if package.name in solution.versions]
        return replace(solution, packages=(*solution.packages, *used))

    def _choose(self, prebuilt: Prebuilt, python: str, machine: Machine) -> tuple[Stub, PipPackage]:
        name, version, vendor = prebuilt.name, str(prebuilt.version), prebuilt.origin.partition("/")[0]
        file = best_wheel(prebuilt.wheels, python, machine.platform, machine.glibc)
        if file is None or vendor in self._vendors.unreachable:
            cause = Finding(Code.UNSATISFIABLE, f"{vendor} serves no {name} for Python {python}.")
            raise Unsolvable(Conflict(Kind.WHEELS, (cause,), frozenset([name, PYTHON])))
        try:
            metadata, size = read_metadata(self._network, file), served_size(self._network, file)
        except Refusal as refusal:
            self._vendors.give_up(vendor, refusal)
            raise Unsolvable(Conflict(Kind.WHEELS, refusal.findings, frozenset([name]))) from None
        return (
            Stub(name, version, tuple(map(str, metadata.requirements)), tuple(metadata.extras)),
            PipPackage(name, version, "wheel", file.filename, file.sha256, size, file.url, prebuilt.origin),
        )
