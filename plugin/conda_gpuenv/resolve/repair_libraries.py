"""The packages of NVIDIA's libraries that match an installed build."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from conda_gpuenv.catalog import rules
from conda_gpuenv.catalog.libraries import Component, components, cuda_selector
from conda_gpuenv.catalog.supplies import cudnn_faults, cudnn_range, library_sources
from conda_gpuenv.doctor.checks.distribution_faults import merged_requirements
from conda_gpuenv.doctor.examine import Examination
from conda_gpuenv.doctor.faults import Install, Provide, Remedy, Remove
from conda_gpuenv.doctor.inventory import InstalledFramework, Inventory, cuda_major_of
from conda_gpuenv.models.build import CUDNN, Build, Source
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.versions import major, series

CudnnOffer = Callable[[Source, int], list[Build]]  # the releases in a source, for a CUDA major


def library_remedies(
    examination: Examination, remedies: Iterable[Remedy], offered: CudnnOffer, *, conda: bool
) -> Iterator[Remedy]:
    """Give `remedies`, with each `Provide` turned into packages to install and to remove.

    Without `conda`, its packages are passed over.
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
        names, selector = component.conda_packages(major(cuda)), cuda_selector(major(cuda))
        source = _best_source(inventory, installed, build, component) if conda and names else "pypi"
        cudnn = ""
        if component.name == CUDNN:
            cudnn = _suitable_cudnn(offered(source, major(cuda)), build, examination.machine)
        if source == "conda":
            # The files of a package that is no framework tell only the major.
            yield Install("conda", f"{selector}={cuda if installed or suitable else major(cuda)}")
            yield from (Install("conda", name + cudnn) for name in names if name != selector)
        else:
            yield Install("pip", _wheel(inventory, installed, component, cuda, cudnn))
        wheels = (package for package in inventory.providers_of(component.name) if package.manager == "pip")
        yield from (Remove(wheel) for wheel in wheels if cuda_major_of(wheel) not in (None, *in_use))


def _best_source(
    inventory: Inventory, installed: InstalledFramework | None, build: Build, component: Component
) -> Source:
    environment, present = (
        inventory.environment,
        inventory.providers_of(component.name) or inventory.providers,
    )
    names_wheels = installed is not None and not environment.prefers_conda(installed.framework)
    has_wheels = any(package.manager == "pip" for package in present)
    needs_wheels = not environment.is_conda
    return library_sources([build], needs_wheels=needs_wheels, prefers_wheels=names_wheels or has_wheels)[0]


def _suitable_cudnn(offered: list[Build], build: Build, machine: Machine) -> str:
    if suitable := cudnn_range({cudnn: cudnn_faults(cudnn, [build], machine) for cudnn in offered}):
        return suitable
    message = f"No cuDNN on offer suits both {build} and the machine."
    raise Refusal.of(Code.UNSATISFIABLE, message, "Add a channel or an index that has one.")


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
