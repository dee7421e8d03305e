"""The packages of NVIDIA's libraries that match an installed build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from conda_gpuenv.catalog import rules
from conda_gpuenv.catalog.libraries import Component, components, cuda_selector
from conda_gpuenv.catalog.lookup import known_builds
from conda_gpuenv.doctor.checks.packages import merged_requirements
from conda_gpuenv.doctor.examine import Examination
from conda_gpuenv.doctor.faults import Install, Provide, Remedy, Remove
from conda_gpuenv.doctor.inventory import InstalledFramework, Inventory, cuda_major_of
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.findings import Code, Refusal, errors
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.versions import major, numbers, series


def library_remedies(
    examination: Examination, remedies: Iterable[Remedy], *, conda: bool
) -> Iterator[Remedy]:
    """Give `remedies`, with each `Provide` turned into packages to install and to remove.

    With `conda`, its packages are taken unless the build or the environment uses NVIDIA's wheels.
    """
    inventory = examination.inventory
    builds = [each.build for each in inventory.frameworks] + [each.build for each in examination.packages]
    in_use = {str(major(build.cuda)) for build in builds if build and build.cuda}
    for remedy in remedies:
        if not isinstance(remedy, Provide) or remedy.build.cuda is None:
            yield remedy
            continue
        component, build = components()[remedy.component], remedy.build
        installed = next((one for one in inventory.frameworks if one.build == build), None)
        present = [series(package.version) for package in inventory.providers_of("cudart")]
        suitable = [cuda for cuda in present if not rules.judge_cuda_match(build, cuda)]
        cuda = suitable[0] if suitable else remedy.build.cuda
        cudnn = _cudnn_range(build, cuda, examination.machine) if component.name == CUDNN else ""
        names, selector = component.conda_packages(major(cuda)), cuda_selector(major(cuda))
        if conda and names and not _uses_wheels(inventory, installed, build, component):
            # The files of a package that is no framework tell only the major.
            yield Install("conda", f"{selector}={cuda if installed or suitable else major(cuda)}")
            yield from (Install("conda", name + cudnn) for name in names if name != selector)
        else:
            yield Install("pip", _wheel(inventory, installed, component, cuda, cudnn))
        wheels = (package for package in inventory.providers_of(component.name) if package.manager == "pip")
        yield from (Remove(wheel) for wheel in wheels if cuda_major_of(wheel) not in (None, *in_use))


def _uses_wheels(
    inventory: Inventory, installed: InstalledFramework | None, build: Build, component: Component
) -> bool:
    if build.source == "conda":
        return False
    if not inventory.environment.is_conda or build.needs_nvidia_wheels:
        return True
    if installed and not inventory.environment.prefers_conda(installed.framework):
        return True
    return any(p.manager == "pip" for p in inventory.providers_of(component.name) or inventory.providers)


def _cudnn_range(build: Build, cuda: str, machine: Machine) -> str:
    """From the build's cuDNN up to the next major, or to the release that drops one of the cards."""
    if build.cudnn is None:
        return ""
    known = [b for b in known_builds(CUDNN) if b.cuda and not rules.judge_cuda_match(b, cuda)]
    known = [b for b in known if not rules.judge_cudnn_match(build, b.version)]
    failing = {
        b.version
        for b in known
        if Code.GPU_UNSUPPORTED in (f.code for f in errors(rules.judge_build(b, machine)))
    }
    newest = max((numbers(b.version) for b in known if b.version not in failing), default=())
    end = min((version for version in failing if numbers(version) > newest), key=numbers, default=None)
    return f">={series(build.cudnn)},<{series(end) if end else major(build.cudnn) + 1}"


def _wheel(
    inventory: Inventory, installed: InstalledFramework | None, component: Component, cuda: str, cudnn: str
) -> str:
    name = component.wheel_name(major(cuda))
    if name is None:
        message = f"NVIDIA publishes no wheel of {component.name} for CUDA {cuda}."
        raise Refusal.of(Code.UNSATISFIABLE, message, "`conda gpuenv create` takes it from conda instead.")
    requires, families = (installed.package.requires, installed.framework.wheels) if installed else ((), ())
    for extra in ("", *(extra for family in families for extra in family.extras)):
        declared = merged_requirements(list(requires), inventory.environment, extra).get(name)
        if declared and declared.specifier:
            declared.specifier &= cudnn
            return str(declared)
    return name + (f">={cuda},<{major(cuda) + 1}" if component.follows_cuda else cudnn)
