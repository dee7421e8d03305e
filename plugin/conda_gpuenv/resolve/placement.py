"""Whether a package that is added by its name alone should come from conda or from PyPI."""

from __future__ import annotations

from functools import cached_property

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import NoSolution, Preferences
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.candidates.finder import CandidateFinder
from conda_gpuenv.resolve.conda.solver import CondaIndex
from conda_gpuenv.resolve.pypi_names import pypi_name
from conda_gpuenv.spec.entries import Entry
from conda_gpuenv.spec.merging import CONDA, PIP
from conda_gpuenv.spec.ranges import specifier


def from_pypi(name: str, version: str) -> Entry:
    """conda's name for a package, such as opencv, becomes the one that it has on PyPI."""
    renamed = pypi_name(name.lower())
    return Entry(PIP, renamed, (name if renamed == canonicalize_name(name) else renamed) + specifier(version))


class Placement:
    """Takes conda's package, unless that would change the environment's Python or a framework's source."""

    def __init__(self, spec: Spec, network: Network, machine: Machine, installed: Preferences) -> None:
        self._spec, self._network, self._machine, self._installed = spec, network, machine, installed

    @cached_property
    def _index(self) -> CondaIndex:
        return CandidateFinder(self._spec, self._network, self._machine.platform, ask_vendors=False).conda

    def choose(self, name: str, version: str) -> tuple[Entry, str]:
        """Return the entry for a name and a version range, and the reason for its place."""
        wheel = from_pypi(name, version)
        if wheel.name in self._installed.pip:
            return wheel, "it is installed from there already"
        spellings = (name.lower(), canonicalize_name(name), name.lower().replace("-", "_"))
        found = next(filter(self._index.packages, spellings), None)
        if found is None:
            return wheel, "the conda channels do not have it"
        from_conda = Entry.item(CONDA, found).with_version(version)
        # A program such as ffmpeg has nothing to do with the project of that name on PyPI.
        is_python = wheel.name != canonicalize_name(found)
        is_python |= any(package.needs_python for package in self._index.packages(found))
        if is_python and (obstacle := self._obstacle(from_conda.value)):
            return wheel, obstacle
        return from_conda, "the channels have it"

    def _obstacle(self, wanted: str) -> str:
        if not self._index.packages_matching(wanted):
            return "the conda channels do not have that version"
        python = series(self._installed.conda.get("python", ("3",))[0])
        try:
            solution = self._index.solve([wanted, f"python {python}.*"], [], self._machine, {})
        except NoSolution:
            return f"the conda channels have no build of it for Python {python} on this machine"
        for info in filter(None, (classify(package.name) for package in solution)):
            if info.framework and not self._is_from_conda(info.framework.name):
                return f"conda's build would need {info.framework.title} to come from conda too"
        return ""

    def _is_from_conda(self, framework: str) -> bool:
        if framework in self._installed.frameworks:
            return self._installed.frameworks[framework][1] == "conda"
        return framework in self._spec.frameworks and self._spec.frameworks[framework].source == "conda"
