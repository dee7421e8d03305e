"""The metadata of source packages, for the planner.

uv would run a setup.py in the user's folder, and download any framework that it asks for. So we run it, in
a copy and with a stand-in for the framework, and hand uv the answer. Such an answer is a guess: it refuses
no plan, and the metadata of the real build takes its place.
"""

from __future__ import annotations

import json
import os
import re
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.credentials import redact
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.uv import run_uv
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage, Plan
from conda_gpuenv.models.versions import series
from conda_gpuenv.processes import Finished
from conda_gpuenv.sources.backend import Backend, BuildFailed
from conda_gpuenv.sources.declared import SourceInfo, read_folder, read_source
from conda_gpuenv.sources.old_tools import needs_older_python
from conda_gpuenv.sources.unpacking import identity, scratch_folder, unpack
from conda_gpuenv.storage import recall, remember

_SECONDS = 600
_NVCC = '#!/bin/sh\necho "Cuda compilation tools, release {0}, V{0}.0"\n'
# Two builds to answer for while none is chosen. What differs between their results is left out.
_ANY_BUILDS = (("2.8.0", "12.8"), ("2.9.0", "13.0"))


@dataclass(frozen=True)
class Planned:
    """What a build will meet."""

    python: str = ""
    frameworks: tuple[tuple[str, str], ...] = ()  # names and versions
    cuda: str | None = None
    cards: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    is_decided: bool = False  # the frameworks are chosen

    @classmethod
    def of(
        cls,
        python: str,
        frameworks: Mapping[str, str] | None,
        cuda: str | None,
        target: Machine | None,
        variables: Mapping[str, str],
    ) -> Planned:
        versions = sorted((name, version.partition("+")[0]) for name, version in (frameworks or {}).items())
        cards = tuple(map(str, target.capabilities)) if target else ()
        given = tuple(sorted(variables.items()))
        return cls(
            series(python), tuple(versions), cuda and series(cuda), cards, given, frameworks is not None
        )

    @classmethod
    def by(cls, plan: Plan) -> Planned:
        versions = {name: build.version for name, build in plan.frameworks.items()}
        return cls.of(plan.python, versions, plan.cuda, plan.target, plan.variables)


@dataclass(frozen=True)
class Metadata:
    name: str = ""
    version: str = "0"
    requirements: Sequence[str] = ()
    extras: Sequence[str] = ()
    requires_python: str = ""
    tools: Sequence[str] = ()  # what its build requires
    has_kernels: bool | None = None  # None where its setup.py does not show it
    failure: str = ""  # the output of a run that failed; the rest is then read from its files
    is_real: bool = False
    cuda: str | None = None  # the one that the planner asked about

    @classmethod
    def of(cls, made: Path) -> Metadata:
        """Read a wheel or a .dist-info folder."""
        folder: Any = made
        if made.is_file():
            folder = next(each for each in zipfile.Path(made).iterdir() if each.name.endswith(".dist-info"))
        headers = PathDistribution(folder).metadata
        requirements = [str(each) for each in parse_requirements(headers.get_all("Requires-Dist", ()))]
        name, python = canonicalize_name(headers["Name"]), headers.get("Requires-Python", "")
        return cls(name, headers["Version"], requirements, headers.get_all("Provides-Extra", []), python)

    @classmethod
    def recorded_in(cls, info: SourceInfo) -> Metadata:
        lines = [str(each) for each in parse_requirements(info.requirements or ())]
        return cls(canonicalize_name(info.name), info.version, lines, info.extras, info.requires_python)


def known_metadata(source: str, planned: Planned) -> Metadata | None:
    """What a real build of a source has shown, or else what the planner last took it to require."""
    known = source and recall("source-metadata", [source, astuple(replace(planned, cuda=None))])
    return Metadata(**known) if known else None


def remember_metadata(source: str, planned: Planned, metadata: Metadata) -> None:
    # The planner knows the framework's CUDA, and the environment only its own, which may be later.
    if source and planned.is_decided:
        remember("source-metadata", [source, astuple(replace(planned, cuda=None))], asdict(metadata))


def guess_metadata(network: Network, package: PipPackage, planned: Planned) -> Metadata:
    """Run the package's build backend as it would run in the planned environment."""
    info = read_source(network, package)
    if info.frameworks and {*info.frameworks} <= dict(planned.frameworks).keys():
        return _answer(network, package, replace(planned, python=""))
    first = _answer(network, package, _for_any_build(planned, *_ANY_BUILDS[0]))
    if not info.frameworks:
        return first
    second = _answer(network, package, _for_any_build(planned, *_ANY_BUILDS[1])).requirements
    names = {each.name for each in parse_requirements(second)}
    shared = [each for each in parse_requirements(first.requirements) if each.name in names]
    for each in shared:
        each.specifier = each.specifier if str(each) in second else SpecifierSet()
    return replace(first, requirements=list(map(str, shared)))


def _for_any_build(planned: Planned, version: str, cuda: str) -> Planned:
    versions = tuple((name, version) for name in frameworks())
    return Planned("", versions, cuda if planned.cards else None, planned.cards, planned.variables)


def shows_kernels(network: Network, package: PipPackage, variables: Mapping[str, str]) -> bool | None:
    """Whether the build compiles CUDA code where it sees a card. None if we cannot tell."""
    info = read_source(network, package)
    if not (info.compiles_cuda and info.has_script):
        return None if info.compiles_cuda else False
    planned = Planned(cards=("8.0",), variables=tuple(sorted(variables.items())))
    return _answer(network, package, _for_any_build(planned, *_ANY_BUILDS[0])).has_kernels


def _answer(network: Network, package: PipPackage, planned: Planned) -> Metadata:
    def install(lines: Sequence[str], target: Path, limits: Path) -> Finished:
        options = ["--target", str(target), "--python", sys.executable, "--constraint", limits.as_uri()]
        return run_uv(["pip", "install", "-r", "-", *options], network.settings, stdin="\n".join(lines))

    source, read = identity(package), read_source(network, package).variables
    key = [source, astuple(planned), [os.environ.get(name) for name in read], sys.version]
    if source and (known := recall("source-answers", key)):
        return Metadata(**known)
    with scratch_folder() as name:
        scratch = Path(name)
        folder = unpack(network, package, scratch)
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        if planned.cuda:
            variables |= {"CUDA_HOME": str(scratch / "site"), "FORCE_CUDA": "1"}
            variables["TORCH_CUDA_ARCH_LIST"] = ";".join(planned.cards)
        variables |= {name: value for name, value in planned.variables if "${" not in value}
        python = Path(sys.executable)
        backend = Backend(
            folder, read_folder(folder), python, variables, scratch, install, _SECONDS, planned.cards
        )
        metadata, is_lasting = _ask(backend, planned)
    if source and is_lasting:
        remember("source-answers", key, asdict(metadata))
    return metadata


def _ask(backend: Backend, planned: Planned) -> tuple[Metadata, bool]:
    """Return the metadata, and whether another run would give the same."""
    versions, declared = dict(planned.frameworks), backend.info.build_requirements
    modules = {m: versions[name] for name in backend.info.frameworks for m in frameworks()[name].modules}
    (report := backend.scratch / "report").touch()
    backend.settings = {"stand_ins": modules, "cuda": planned.cuda, "report": str(report)}
    if planned.cuda:
        backend.add_program("nvcc", _NVCC.format(series(planned.cuda)))
    while isinstance(made := _try(backend), BuildFailed):
        # The plan may bring what is lacking, as when a script imports the package's own dependencies.
        absent = next(iter(re.findall(r"No module named '(\w+)'", made.output)[-1:]), "")
        if (
            made.lacks_tools
            and backend.info.has_script
            and backend.info.build_requirements != ("setuptools",)
        ):
            backend.info, backend.tools = replace(backend.info, build_requirements=("setuptools",)), []
        elif absent and absent not in modules and not needs_older_python(made.output):
            modules[absent] = "99.0"
        else:
            break
    metadata, is_lasting = Metadata.recorded_in(backend.info), True
    if isinstance(made, BuildFailed):
        metadata = replace(metadata, failure=redact(made.output) or "It stopped.")
        is_lasting = bool(modules) and not made.lacks_tools
    else:
        metadata = Metadata.of(made)
    facts = {
        key: value for line in report.read_text().splitlines() for key, value in json.loads(line).items()
    }
    has_kernels = _has_kernels(backend, facts, metadata.failure)
    return replace(metadata, tools=sorted({*declared, *backend.tools}), has_kernels=has_kernels), is_lasting


def _try(backend: Backend) -> Path | BuildFailed:
    try:
        return backend.build("prepare_metadata_for_build_wheel", ["wheel", "editable"])
    except BuildFailed as failure:
        return failure


def _has_kernels(backend: Backend, facts: Mapping[str, Any], failure: str) -> bool | None:
    if (
        "sources" not in facts
    ):  # on a Python that is too new for it, a script may still get as far as its imports
        return False if backend.info.frameworks and not facts and needs_older_python(failure) else None
    extensions: Iterable[list[str]] = facts["sources"]
    if any(name.endswith(".cu") for sources in extensions for name in sources):
        return True
    script = (backend.folder / "setup.py").read_text(errors="replace") if backend.info.has_script else ""
    runs_a_compiler = re.search(r"""(?i)cmake|skbuild|["'/](nvcc|make|bazel)\b""", script)
    return (
        None
        if facts.get("links CUDA") or not all(extensions) or (runs_a_compiler and not backend.info.frameworks)
        else False
    )
