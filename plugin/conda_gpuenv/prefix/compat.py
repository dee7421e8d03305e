"""Wiring for NVIDIA's forward compatibility. The driver decides at each start, since nodes share a prefix."""

from __future__ import annotations

import os

from conda_gpuenv.catalog.compat import COMPAT_PACKAGE, served_branches, with_compat
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.runtime.loader.layout import COMPAT_FOLDER, COMPAT_LINK_FOLDER, LINK_FOLDER

_CHOOSER = """\
# Written by conda-gpuenv. It prints the link folder that suits the running driver.
PATH=$PATH:/usr/bin:/bin
branch=$({{
  cat /sys/module/nvidia/version || grep NVRM /proc/driver/nvidia/version ||
    timeout 10 nvidia-smi --query-gpu=driver_version --format=csv,noheader
}} 2>/dev/null </dev/null | grep -Eo '[0-9]{{3,}}\\.[0-9]' | head -n 1)
case ${{branch%.*}} in
  {branches}) echo {compat} ;;
  *) echo {plain} ;;
esac
"""


def _version(environment: Environment) -> str | None:
    package = environment.conda_packages.get(COMPAT_PACKAGE)
    return package.version if package else None


def as_seen_from(environment: Environment, machine: Machine) -> Machine:
    return with_compat(machine, _version(environment))


def chooser(environment: Environment) -> bytes | None:
    """The script that activation and the loader both ask. None where no driver would use the libraries."""
    if not (version := _version(environment)) or not (branches := served_branches(version)):
        return None
    listed = " | ".join(map(str, branches))
    return _CHOOSER.format(branches=listed, compat=COMPAT_LINK_FOLDER, plain=LINK_FOLDER).encode()


def compat_libraries(environment: Environment) -> dict[str, str]:
    return {path.name: os.fspath(path) for path in sorted(environment.prefix.glob(f"{COMPAT_FOLDER}/*.so*"))}
