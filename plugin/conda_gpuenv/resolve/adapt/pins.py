"""A spec's pins one by one, and the spec that results from changing some."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from fnmatch import fnmatch
from typing import Literal

from conda.models.version import VersionSpec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from conda_gpuenv.catalog.classify import classify, package_info, split_version
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import CudaSpec, FrameworkSpec, Spec
from conda_gpuenv.models.versions import series
from conda_gpuenv.models.wheels import wheel_at
from conda_gpuenv.resolve.conda.solver import conda_form
from conda_gpuenv.resolve.pypi_names import conda_name, provided_by, pypi_name
from conda_gpuenv.resolve.requirements import Requirements, as_written
from conda_gpuenv.spec.problems import BadValue
from conda_gpuenv.spec.ranges import specifier, version_range
from conda_gpuenv.spec.requirements import parse_conda

Key = Literal["python", "frameworks", "cuda", "conda", "pip", "constraints", "overrides"]
ANY_VERSION = ""
_PIP_KEYS: tuple[Key, ...] = ("pip", "constraints", "overrides")


class Role(Enum):
    PYTHON = "python"
    FRAMEWORK = "framework"
    EXTENSION = "extension"  # is built against a framework, or comes with one
    CUDA = "cuda"
    OTHER = "other"


@dataclass(frozen=True)
class Pin:
    """One thing that the spec asks for. Even without a version it fixes where the package comes from."""

    key: Key  # the field of the spec that holds it
    name: str
    asked: str  # the version as it is written
    versions: SpecifierSet
    role: Role
    line: str = ""
    framework: str = ""  # that it is a part of, or an extension of

    @property
    def distribution(self) -> str:
        """Its name on PyPI."""
        return pypi_name(self.name) if self.key == "conda" else self.name

    @property
    def conda_line(self) -> str:
        """Its versions as a match spec, with no channel and no build."""
        if self.key == "conda":
            return f"{self.name} {parse_conda(self.line).version}".rstrip()
        return conda_form(conda_name(self.name), self.versions)

    def version_in(self, plan: Plan) -> str | None:
        if self.role is Role.FRAMEWORK and self.framework in plan.frameworks:
            return plan.frameworks[self.framework].version
        if self.key in ("python", "cuda"):
            return {"python": plan.python, "cuda": plan.cuda, "cudnn": plan.cudnn}[self.name]
        versions = {name: package.version for name, package in provided_by(plan.conda, {}).items()}
        versions |= {package.name: package.version for package in plan.pip}
        own = next((package.version for package in plan.conda if package.name == self.name), None)
        return (own if self.key == "conda" else None) or versions.get(self.distribution)

    def has_its_version_in(self, plan: Plan) -> bool:
        """For a conda pin, whatever the build."""
        wanted = VersionSpec(parse_conda(self.line).version or "*")
        return any(package.name == self.name and wanted.match(package.version) for package in plan.conda)

    def is_met_by(self, plan: Plan) -> bool:
        version = self.version_in(plan)
        if self.key == "conda" and self.role is not Role.FRAMEWORK:
            build = next((package.build for package in plan.conda if package.name == self.name), "")
            return self.has_its_version_in(plan) and fnmatch(build, parse_conda(self.line).build or "*")
        lines = parse_requirements([self.line] if self.key in _PIP_KEYS else [])
        if lines and not applicable(lines, series(plan.python), plan.target):
            return True
        if version is None:
            return self.key in ("constraints", "overrides")
        cuda = split_version(self.asked)[1]
        return self.versions.contains(version.partition("+")[0], True) and cuda in (None, plan.cuda)


@dataclass(frozen=True)
class Change:
    version: str | None = None  # a specifier in place of the pin's, or ANY_VERSION; None keeps the pin's
    move: bool = False  # from conda to pip or back; a framework may then come from any source
    drop: bool = False
    reason: str = ""  # empty where only the finished plan can tell


def pins_of(requirements: Requirements) -> list[Pin]:
    spec, cuda = requirements.spec, requirements.spec.cuda or CudaSpec()
    pins = [Pin("python", "python", as_written(spec.python), SpecifierSet(spec.python), Role.PYTHON)]
    pins += [
        Pin("frameworks", name, given.version, SpecifierSet(given.version), Role.FRAMEWORK, framework=name)
        for name, given in spec.frameworks.items()
    ]
    limits = {"cuda": cuda.version, "cudnn": cuda.cudnn}
    pins += [Pin("cuda", name, text, SpecifierSet(text), Role.CUDA) for name, text in limits.items() if text]
    for key, line, name, asked in _lines(spec):
        info = package_info(name)
        role, framework = Role.CUDA if info.is_nvidia else Role.OTHER, ""
        if info.framework and info.framework.name in requirements.frameworks:  # else a CPU twin
            role, framework = Role.FRAMEWORK, info.framework.name
        elif info.package and (info.package.extends or info.package.advisory):
            role, framework = Role.EXTENSION, info.package.extends or ""
        pins.append(Pin(key, name, asked, _versions(key, asked), role, line, framework))
    return pins


def _lines(spec: Spec) -> Iterator[tuple[Key, str, str, str]]:
    for line in spec.conda:
        parsed = parse_conda(line)
        yield "conda", line, parsed.name, "=".join(filter(None, (parsed.version, parsed.build)))
    for key in _PIP_KEYS:
        for line in getattr(spec, key):
            wheel = wheel_at(line)
            for each in parse_requirements([f"{wheel.name}=={wheel.version}" if wheel else line]):
                # Only a GPU package's wheel is tied to a card. Any other URL is the project's own business.
                if classify(each.name) if wheel else not each.url:
                    yield key, line, each.name, str(each.specifier)


def _versions(key: Key, asked: str) -> SpecifierSet:
    if key != "conda":
        return SpecifierSet(split_version(asked)[0])
    try:
        return SpecifierSet(specifier(version_range(re.sub(r"(?<=[\w*])=.*", "", asked))))
    except BadValue:  # such as OpenSSL's 1.1.1k
        return SpecifierSet()


def changed(requirements: Requirements, changes: Mapping[Pin, Change]) -> Spec:
    """The spec with the changes made."""
    spec, cuda = requirements.spec, requirements.spec.cuda or CudaSpec()
    lines = {key: list(getattr(spec, key)) for key in ("conda", *_PIP_KEYS)}
    frameworks, python = dict(spec.frameworks), spec.python
    for pin, change in changes.items():
        version = str(pin.versions) if change.version is None else change.version
        if pin.key == "python":
            python = version
        elif pin.key == "cuda":
            cuda = replace(cuda, version=version) if pin.name == "cuda" else replace(cuda, cudnn=version)
        elif pin.key == "frameworks":
            frameworks[pin.name] = FrameworkSpec(version)
        elif pin.line in lines[pin.key]:
            position = lines[pin.key].index(pin.line)
            del lines[pin.key][position]
            if pin.role is Role.CUDA and change.drop:  # it still asked for those libraries
                cuda = replace(cuda, components=requirements.components)
            elif pin.role is Role.FRAMEWORK and pin.key in ("conda", "pip"):
                frameworks[pin.framework] = FrameworkSpec(version)
            elif not change.drop and (version or pin.key in ("conda", "pip")):
                key, line = _line(pin, version, change.move)
                line = pin.conda_line if key == "conda" and change.version is None else line
                lines[key].insert(position, line)
    return replace(
        spec,
        python=python,
        frameworks=frameworks,
        cuda=cuda if spec.cuda or cuda.components else None,
        conda=tuple(lines["conda"]),
        pip=tuple(lines["pip"]),
        constraints=tuple(lines["constraints"]),
        overrides=tuple(lines["overrides"]),
    )


def _line(pin: Pin, version: str, move: bool) -> tuple[Key, str]:
    if pin.key == "conda" and move:
        return "pip", pin.distribution + version
    if pin.key == "conda" or (pin.key == "pip" and move and pin.role is not Role.EXTENSION):
        name = pin.name if pin.key == "conda" else conda_name(pin.name)
        return "conda", f"{name} {version}".rstrip()
    requirement = Requirement(pin.name if wheel_at(pin.line) else pin.line)
    requirement.specifier = SpecifierSet(version)
    return pin.key, str(requirement)


def adapted_spec(requirements: Requirements, plan: Plan) -> Spec:
    """The spec with each pin that the plan does not keep set to what the plan has."""
    changes: dict[Pin, Change] = {}
    in_conda, names = {package.name for package in plan.conda}, {each.name for each in plan.adapted}
    for pin in pins_of(requirements):
        if pin.name in names:
            version = (pin.version_in(plan) or "").partition("+")[0]
            exact = f"=={series(version)}.*" if pin.key in ("python", "cuda") else f"=={version}"
            is_moved = (pin.key == "conda") != (pin.name in in_conda) and pin.role is not Role.FRAMEWORK
            changes[pin] = Change(exact if version else "", is_moved, not version or pin.role is Role.CUDA)
    return replace(changed(requirements, changes), as_of=requirements.as_of.day)
