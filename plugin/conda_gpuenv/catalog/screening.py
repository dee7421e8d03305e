"""Which packages may hold GPU code, and so are scanned. Plans, installs and the doctor all ask here."""

from __future__ import annotations

import re
from collections.abc import Callable

from conda_gpuenv.catalog.classify import cuda_in, cuda_of_conda_package, package_info
from conda_gpuenv.catalog.package_builds import is_judged
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.models.plan import CondaPackage, PipPackage, spec_name

LOOSE_KERNELS = (".cubin", ".fatbin")
_LIBRARY_SUFFIX = r"\.(?:so(?:\.\d+)*|dll|pyd)"
LIBRARY_NAME = re.compile(rf"{_LIBRARY_SUFFIX}$", re.I)
# How the names end of the files that can hold GPU code.
BINARY_SUFFIX = f"(?:{'|'.join([_LIBRARY_SUFFIX, *map(re.escape, LOOSE_KERNELS)])})"
# Their noarch packages declare what they need, as packages for one platform do everywhere.
_REVIEWED_CHANNELS = ("conda-forge", "main", "defaults")


def may_hold_gpu_code(package: CondaPackage | PipPackage, has_libraries: Callable[[], bool]) -> bool:
    """No tag counts: wheels for any platform and noarch packages can hold libraries too.

    `has_libraries` looks at the package's list of files. It is asked last, since that may cost a request.
    """
    if not is_judged(package.name):
        return False
    if known := package_named(package.name):
        return not known.advisory
    if isinstance(package, CondaPackage):
        return _may_link_cuda(package) and has_libraries()
    return may_be_placeholder(package.version) or has_libraries()


def may_be_placeholder(version: str) -> bool:
    return version.startswith("0.0")


def is_tagged_pure(package: CondaPackage | PipPackage) -> bool:
    if isinstance(package, CondaPackage):
        return package.subdir == "noarch"
    return package.filename.endswith("-any.whl")


def looks_compiled(package: CondaPackage | PipPackage) -> bool:
    """Whether it has libraries, as far as a plan can tell without listing its files."""
    return not is_tagged_pure(package) or bool(cuda_in(package.name))


def _may_link_cuda(package: CondaPackage) -> bool:
    names = list(map(spec_name, package.depends))
    if "__cuda" in names or any(info.framework or info.is_nvidia for info in map(package_info, names)):
        return True
    channel = package.channel.removesuffix("/").removesuffix("/noarch").rpartition("/")[2]
    if is_tagged_pure(package) and channel not in _REVIEWED_CHANNELS:
        return True
    return bool(cuda_of_conda_package(package.name, package.version, package.build, package.depends))
