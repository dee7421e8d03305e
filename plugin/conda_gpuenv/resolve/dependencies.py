"""Turn a spec into requirements. A line that names a framework or an NVIDIA library goes to the rules."""

from __future__ import annotations

import re
from dataclasses import replace
from fnmatch import fnmatch

from conda.exceptions import CondaError
from conda.models.match_spec import MatchSpec
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import (
    CUDA_SELECTORS,
    library_wheel,
    package_info,
    split_version,
)
from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.catalog.libraries import TOOLKIT
from conda_gpuenv.indexes.network import local_path
from conda_gpuenv.models.findings import Code, Refusal, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.spec import CudaSpec, Spec
from conda_gpuenv.resolve.hashes import hashes_by_name
from conda_gpuenv.resolve.requirements import (
    ANY_SOURCE,
    CONDA_ONLY,
    WHEELS_ONLY,
    FrameworkRequirement,
    Requirements,
)
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.gpu_lines import read_conda_line, read_pip_line
from conda_gpuenv.spec.markers import can_hold
from conda_gpuenv.spec.readers.pyproject import required_python
from conda_gpuenv.spec.requirements import is_url, parse_conda, parse_pip, project_path, split_marker


def requirements_of(spec: Spec, machine: Machine, *, cpu: bool) -> Requirements:
    """Read the spec. Of `machine`, only the platform counts: it decides which pip lines apply."""
    listed = {
        name: FrameworkRequirement(
            frameworks()[name],
            SpecifierSet(given.version),
            ANY_SOURCE if given.source == "any" else frozenset({given.source}),
        )
        for name, given in spec.frameworks.items()
    }
    limits = spec.cuda or CudaSpec()
    cuda, cudnn = _by_series(limits.version), SpecifierSet(limits.cudnn)
    python, hashes = _python_range(spec, machine), hashes_by_name(spec)
    requirements = Requirements(spec, cpu, listed, python, cuda, cudnn, hashes=hashes)
    requirements = _with_constraints(requirements.with_components(*limits.components), machine)

    conda, pip = [], []  # what is left of each line for the solvers
    cpu_builds = {line: framework for line in spec.conda if (framework := _conda_cpu_build(line))}
    for line in [line for line in spec.conda if line not in cpu_builds]:
        requirements, rest = _add_conda(requirements, line)
        conda.append(rest)
    for line in spec.pip:
        requirements, rest = _add_pip(requirements, line, machine)
        pip.append(rest)
    # Last, because beside another framework a CPU build is meant as one.
    for line, framework in cpu_builds.items():
        if requirements.frameworks and framework not in requirements.frameworks and not cpu:
            requirements, rest = replace(requirements, on_cpu=requirements.on_cpu | {framework}), line
        else:
            requirements, rest = _add_conda(requirements, line)
        conda.append(rest)
    requirements, pip = _with_main_framework(requirements, pip, machine)
    wants_cuda = spec.cuda and spec.cuda != CudaSpec(compat=True)
    if wants_cuda and not requirements.frameworks and not requirements.components:
        requirements = requirements.with_components(*TOOLKIT)
    if requirements.cudnn:
        requirements = requirements.with_components("cudnn")
    return replace(requirements, conda=tuple(filter(None, conda)), pip=tuple(filter(None, pip)))


def _conda_cpu_build(line: str) -> str | None:
    """The framework whose CPU build the line names, as `tensorflow-cpu` and `onnxruntime=*=*cpu*` do."""
    found = read_conda_line(line)
    return found.info.framework.name if found.info.framework and found.names_cpu else None


def _folder_in(line: str) -> str | None:
    """The path in a requirement, also where it is written as a URL."""
    url = re.search(r"(?<![\w+])file:[^\s#\[]+", line)
    return str(local_path(url[0])) if url else project_path(line)


def _python_range(spec: Spec, machine: Machine) -> SpecifierSet:
    """The spec's range, within what each folder to install declares. uv ignores their upper bounds."""
    wanted = spec.python or ranges.ANY
    paths = [_folder_in(line) for line in spec.pip if _applies(split_marker(line)[1], spec.python, machine)]
    paths += [*(["."] if spec.project else []), *(build.path for build in spec.builds if not build.optional)]
    for path in filter(None, paths):
        declared = required_python(spec.folder / path) or ranges.ANY
        if ranges.overlap(wanted, declared):
            wanted = ranges.both(wanted, declared)
        elif not spec.options.adapt:
            message = f"{spec.file}: {path} needs Python {declared}, and the rest allows only {wanted}."
            raise Refusal.of(Code.UNSATISFIABLE, message, "Change one of the two, or add --adapt.")
    return SpecifierSet(ranges.specifier(wanted))


def _applies(marker: Marker | None, python: object, machine: Machine) -> bool:
    return can_hold(marker, str(python), [machine.platform])


def _with_main_framework(
    requirements: Requirements, lines: list[str], machine: Machine
) -> tuple[Requirements, list[str]]:
    """Plain `jax` is a part of the GPU build too, and may be meant as that or as the CPU's.

    It means the GPU build where nothing else is for the GPU, or where a package made for it is listed.
    """
    listed = [each.name for each in parse_requirements(lines)]

    def is_meant(framework: Framework) -> bool:
        is_used = any(fnmatch(name, pattern) for name in listed for pattern in framework.needed_by)
        is_open = requirements.spec.kind != "spec" and framework.name not in requirements.frameworks
        return not requirements.frameworks or (is_used and is_open)

    parts: dict[str, Framework] = {}
    for line in lines:
        parsed = parse_pip(line) if line else None
        framework = package_info(parsed.name).framework if parsed and not parsed.url else None
        if parsed and framework and canonicalize_name(parsed.name) in framework.wheels[0].alongside:
            if "cpu" in parsed.extras:
                return requirements, lines
            if applicable([parsed], "3.99", machine) and is_meant(framework):
                parts[line] = framework
    rest = [line for line in lines if line not in parts]
    for line, framework in parts.items():
        wanted, asker = FrameworkRequirement(framework), f"The pip dependency {line}"
        requirements = requirements.with_framework(wanted, asker, listed=True)
        requirements, left = _add_pip(requirements, line, machine)
        rest.append(left)
    return requirements, rest


def _with_constraints(requirements: Requirements, machine: Machine) -> Requirements:
    """Add the constraints for uv. Those on frameworks are also kept apart, since we choose those files."""
    lines, limits = [], dict(requirements.framework_constraints)
    for line in requirements.spec.constraints:
        parsed = Requirement(line)
        info = package_info(parsed.name)
        if info.framework or info.companion_of:
            line = split_version(line)[0]
            name = info.framework.name if info.framework else canonicalize_name(parsed.name)
            if "python" not in str(parsed.marker) and applicable([parsed], "3.0", machine):
                limits[name] = Requirement(line).specifier & limits.get(name, "")
        lines.append(line)
    listed = {
        name: replace(wanted, version=wanted.version & limits.get(name, ""))
        for name, wanted in requirements.frameworks.items()
    }
    return replace(requirements, frameworks=listed, constraints=tuple(lines), framework_constraints=limits)


def _by_series(specifiers: str) -> SpecifierSet:
    """CUDA is chosen by major and minor, so "12.4.1" means 12.4."""
    return SpecifierSet(re.sub(r"(==|>=)(\d+\.\d+)\.\d+", r"\1\2", specifiers))


def _overruling_cpu(requirements: Requirements, line: str) -> Requirements:
    if requirements.cpu:
        return requirements
    message = f"{requirements.spec.file}: {line} names a CPU build, and a GPU build is planned in its place."
    return requirements.with_note(warning(Code.CPU_BUILD, message, "Add --cpu for CPU builds."))


def _add_conda(requirements: Requirements, line: str) -> tuple[Requirements, str]:
    """Return the requirements with what the line implies, and what is left of the line for the solver."""
    if is_url(line) and "::" not in line:
        file = parse_conda(line)
        line = f"{file.channel}::{file.name} {file.version} {file.build}"
    try:
        spec = MatchSpec(line)
    except CondaError as error:
        message = f"{requirements.spec.file}: {line}: {error}"
        raise Refusal.of(Code.INVALID_SPEC, message, 'Write it as conda does: "pandas >=2".') from None
    name, line, info = spec.name, str(spec), package_info(spec.name)
    framework = info.framework if info.framework and name in info.framework.conda.packages else None
    if not (framework or info.companion_of or name in (*CUDA_SELECTORS, "cudnn")):
        return requirements, line
    parts = str(spec.version or "*").split(",")
    try:
        version = SpecifierSet(",".join(re.sub(r"^(?=\d)", "==", part) for part in parts if part != "*"))
    except InvalidSpecifier:
        return requirements, line  # only conda can read it, and its solve still honours it
    asker = f"The conda dependency {name}"
    # A channel or a build is more than a version range can hold.
    rest = "" if spec == MatchSpec(name=name, version=spec.version) or line == name else line
    if framework:
        if name.endswith("-cpu") and not rest:
            requirements = _overruling_cpu(requirements, line)
        exact = rest if name == framework.conda.name else ""
        wanted = FrameworkRequirement(framework, version, CONDA_ONLY, conda_spec=exact)
        return requirements.with_framework(wanted, asker, listed=True), rest
    if info.companion_of:
        wanted = FrameworkRequirement(info.companion_of, sources=CONDA_ONLY)
        return requirements.with_extension(name, version).with_framework(wanted, asker, listed=True), rest
    if name == "cudnn":
        return requirements.with_limits(asker, cudnn=version).with_components(name), rest
    needed = ("cudart",) if name == "cuda-version" else info.components
    return requirements.with_limits(asker, cuda=_by_series(str(version))).with_components(*needed), rest


def _add_pip(requirements: Requirements, line: str, machine: Machine) -> tuple[Requirements, str]:
    """Return the requirements with what the line implies, and what is left of the line for the solver."""
    found = read_pip_line(line)
    if found is None or (found.location and not found.is_wheel):
        return requirements, line  # only a build can tell what it is
    name, info, wheel, cuda = found.name, found.info, found.is_wheel, found.cuda
    if not _applies(found.marker, requirements.python, machine):
        return requirements, "" if wheel else line
    # A marker on Python cannot be judged before Python is chosen, but a framework's wheel chooses it.
    if "python" in str(found.marker) and not (wheel and info.family):
        return requirements, line
    asker, version = f"The pip dependency {name}", SpecifierSet("" if wheel else found.version)
    if library := library_wheel(name):
        is_cudnn = library[0] == "cudnn" and not wheel
        limited = requirements.with_limits(asker, cuda=f"=={library[1]}.*", cudnn=version if is_cudnn else "")
        return limited.with_components(library[0]), "" if is_cudnn else line
    if (info.framework or info.companion_of) and not (wheel or name.endswith("-cpu")) and found.names_cpu:
        requirements = _overruling_cpu(requirements, line)
    if info.companion_of and not wheel:
        wanted = FrameworkRequirement(info.companion_of, cuda=cuda)
        return requirements.with_extension(name, version).with_framework(wanted, asker, listed=True), ""
    framework, family = info.framework, info.family
    is_old_name = name.endswith("-gpu") and not family  # tensorflow-gpu has the versions of tensorflow
    if framework is None or not (name in framework.distributions or is_old_name) or (wheel and not family):
        return requirements, line
    if wheel:
        wanted = FrameworkRequirement(framework, sources=WHEELS_ONLY, wheel=found.location)
        return requirements.with_framework(wanted, asker, listed=True), ""
    cuda_extras = found.cuda_extras
    if not (family or is_old_name or cuda or cuda_extras or framework.name in requirements.frameworks):
        return requirements, line  # a CPU twin, and nothing asks for the GPU build
    cuda = cuda or (family.cuda if family else None)
    wanted = FrameworkRequirement(framework, version, cuda=cuda)
    if name in requirements.hashes:
        wanted = replace(wanted, sources=WHEELS_ONLY)
    if family and family.on_request:
        wanted = replace(wanted, sources=WHEELS_ONLY, wheel_name=name)
    other_extras = ",".join(sorted(found.extras - cuda_extras))
    rest = f"{name}[{other_extras}]" if other_extras else ""
    return requirements.with_framework(wanted, asker, listed=True), rest
