"""What one conda or pip requirement, or the URL of an index, says about a framework and CUDA."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import PackageInfo, cuda_in, package_info, split_version
from conda_gpuenv.credentials import expand
from conda_gpuenv.models.wheels import wheel_at
from conda_gpuenv.spec.requirements import parse_conda, parse_pip, split_marker

_TAGGED_INDEX = re.compile(r"(.+)/(cu\d+|cpu|xpu|rocm[\d.]+)(?:/torch(?:_stable\.html)?)?/?")


@dataclass(frozen=True)
class GpuLine:
    name: str  # canonical
    info: PackageInfo
    version: str  # the specifiers, without a build tag such as "+cu118"
    cuda: str | None  # that its version, build, extras, wheel or name tells
    names_cpu: bool  # by a tag, a build string or a name that ends in -cpu
    location: str = ""  # its URL, or its wheel's path
    is_wheel: bool = False
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None

    @property
    def cuda_extras(self) -> frozenset[str]:
        return frozenset(extra for extra in self.extras if re.search("cuda|cudnn", extra, re.I))

    @property
    def is_cpu_twin(self) -> bool:
        """Whether a wheel of this name is a framework for the CPU alone, as `paddlepaddle` is."""
        if (framework := self.info.framework) is None:
            return False
        gpu_names = {part for family in framework.wheels for part in (family.name, *family.alongside)}
        return self.name == framework.cpu_wheel and self.name not in gpu_names


def read_conda_line(line: str) -> GpuLine:
    """Raises BadValue."""
    package = parse_conda(line)
    return _line(package.name, package.version, f"{package.build} {package.options}")


def read_pip_line(line: str) -> GpuLine | None:
    """None for a folder or an archive, which only a build can name. Raises BadValue."""
    requirement = parse_pip(line)
    location, marker = (requirement.url or "", requirement.marker) if requirement else split_marker(line)
    if wheel := wheel_at(expand(location)):
        found = _line(wheel.name, f"=={wheel.version}", "")
        found = replace(found, cuda=found.cuda or cuda_in(location))
    elif requirement:
        found = _line(requirement.name, ",".join(sorted(map(str, requirement.specifier), reverse=True)), "")
    else:
        return None
    extras = frozenset(requirement.extras if requirement else ())
    found = replace(found, location=location, is_wheel=bool(wheel), extras=extras, marker=marker)
    return replace(found, cuda=found.cuda or cuda_in(" ".join(sorted(found.cuda_extras))))


def _line(name: str, version: str, build: str) -> GpuLine:
    name, (bare, tagged) = canonicalize_name(name), split_version(version)
    names_cpu = name.endswith("-cpu") or "cpu" in f"{version} {build}"
    return GpuLine(name, package_info(name), bare, tagged or cuda_in(f"{build} {name}"), names_cpu)


@dataclass(frozen=True)
class VendorIndex:
    base: str
    cuda: str | None  # None where it holds builds for the CPU or for other cards


def vendor_index(url: str) -> VendorIndex | None:
    """Read a URL that ends in a build tag, as the vendors' indexes of releases and their mirrors do."""
    layout = None if re.search("/(nightly|test)/", url) else _TAGGED_INDEX.fullmatch(url)
    return VendorIndex(layout[1], cuda_in(layout[2])) if layout else None
