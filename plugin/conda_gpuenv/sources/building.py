"""Building a source package in an environment, for its target, and the key under which the result is kept."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.prefix.toolchain import architectures, build_key
from conda_gpuenv.sources.backend import Backend, BuildFailed, InstallTools
from conda_gpuenv.sources.declared import SourceInfo

_GB = 2**30
_GB_PER_JOB = 4
_SECONDS = 48 * 3600
_JOB_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
_FOR_COMPILERS = re.compile(
    r"CC|CXX|\w*FLAGS|CMAKE_\w+|SKBUILD_\w+|\w+_ARCH_LIST|CUDAARCHS|CUDAHOSTCXX|FORCE_CUDA"
)
_NOT_SETTINGS = ("PATH", "HOME", "LD_LIBRARY_PATH", *_JOB_VARIABLES)


@dataclass
class SourceBuild:
    package: PipPackage
    info: SourceInfo
    environment: Environment
    record: Record
    activated: Mapping[str, str]  # the variables of a shell in which the environment is active
    uses: Collection[str] = ()  # the plan's other source packages that its build needs

    @property
    def cards(self) -> list[str]:
        """The cards to compile for; none where there is no nvcc."""
        chosen = architectures(self.record.cuda, self.record.target)
        return [str(card) for card in chosen] if "nvcc" in self.record.components else []

    @cached_property
    def switches(self) -> dict[str, str]:
        """The variables that make the package compile CUDA code, and not download a wheel of its own."""
        known = package_named(self.package.name)
        templates = {name: "TRUE" for name in self.info.variables if name.endswith("_FORCE_BUILD")}
        templates |= known.build_variables if known else {}
        lists = {
            "architectures": ";".join(card.replace(".", "") for card in self.cards),
            "major_architectures": ";".join(
                dict.fromkeys(f"{card.partition('.')[0]}0" for card in self.cards)
            ),
        }
        return {name: text.format_map(lists) for name, text in templates.items() if self.cards}

    @cached_property
    def variables(self) -> dict[str, str]:
        variables, known = dict(self.activated), package_named(self.package.name)
        for name, value in self.switches.items():
            # Of two arguments the later wins, and conda's compilers set some too.
            earlier = f"{value} {variables.get(name, '')}".strip()
            variables[name] = earlier if name.endswith("_ARGS") else variables.get(name, value)
        jobs = variables.get("MAX_JOBS") or str(job_count(known.build_memory if known else _GB_PER_JOB))
        return dict.fromkeys(_JOB_VARIABLES, jobs) | variables

    def key(self, source: str) -> str:
        """A hash of all that can change the result, but for the environment's own path."""
        environment, info = self.environment, self.info
        names = {*self.record.variables, *self.switches, *info.variables}
        names.update(filter(_FOR_COMPILERS.fullmatch, self.variables))
        given = {name: self.variables.get(name) for name in names.difference(_NOT_SETTINGS)}
        used = {
            *self.uses,
            *info.imports,
            *(each.name for each in parse_requirements(info.build_requirements)),
            "numpy",
        }
        versions = {name: each.version for name, each in environment.distributions.items() if name in used}
        libraries = {  # what a compiler can find there
            name: series(each.version)
            for name, each in environment.conda_packages.items()
            if any(
                re.match(r"(Library/|targets/[^/]+/)?include/|lib/[^/]+\.(so|a|dylib)$", f)
                for f in each.files
            )
        }
        sources = [source, self.package.kind, *(self.record.pip.get(name) for name in sorted(self.uses))]
        system = [environment.platform, os.confstr("CS_GNU_LIBC_VERSION") if sys.platform == "linux" else ""]
        key = [
            sources,
            system,
            series(environment.python_version or "0"),
            build_key(self.record),
            given,
            versions,
            libraries,
        ]
        text = json.dumps(key, sort_keys=True).replace(json.dumps(str(environment.prefix))[1:-1], "")
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def run(self, folder: Path, scratch: Path, install: InstallTools) -> Path:
        """Return the wheel, or anything for a build in place. Raises BuildFailed.

        An extension is built against the environment's own framework: in isolation it would meet none, and
        some then quietly leave their kernels out. Anything else tries isolation first.
        """
        environment, package = self.environment, self.package
        # Paddle's setup() makes one compiled module, with a generated Python side: nothing can be edited.
        is_operator = (
            "paddle" in self.info.frameworks and self.info.compiles and "setuptools" not in self.info.imports
        )
        kind = "editable" if package.kind == "editable" and not (package.in_place or is_operator) else "wheel"

        def build(installed: Mapping[str, str] | None) -> Path:
            python = environment.python or Path("python")
            backend = Backend(
                folder, self.info, python, self.variables, scratch, install, _SECONDS, self.cards, installed
            )
            return backend.build("build_in_place" if package.in_place else f"build_{kind}", [kind])

        versions = {name: each.version for name, each in environment.distributions.items()}
        if (
            self.uses
            or package.in_place
            or {*self.info.frameworks} & {f.name for f in environment.frameworks}
        ):
            return build(versions)
        try:
            return build(None)
        except BuildFailed as isolated:
            try:
                return build(versions)
            except BuildFailed as failure:
                raise (isolated if isolated.lacks_tools else failure) from None


def job_count(gigabytes_each: int, root: Path = Path("/")) -> int:
    """As many compilers as the processors and the free memory allow."""
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = min(_memory_limits(root), default=2 * _GB_PER_JOB * _GB)
    return max(1, min(processors, memory // (gigabytes_each * _GB)))


def _memory_limits(root: Path) -> Iterator[int]:
    """The free memory, and the limit of each control group above us: containers and Slurm set those."""
    with suppress(OSError):
        for kilobytes in re.findall(r"MemAvailable: *(\d+)", (root / "proc/meminfo").read_text()):
            yield int(kilobytes) * 1024
        for group in re.findall(r"^\d+:(?:memory)?:/(.*)", (root / "proc/self/cgroup").read_text(), re.M):
            for level in (Path(group), *Path(group).parents):
                for name in (f"{level}/memory.max", f"memory/{level}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        yield int((root / "sys/fs/cgroup" / name).read_text())
