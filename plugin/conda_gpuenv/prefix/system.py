"""What an environment's wheels expect of the system, and how the loader gives them conda's instead."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.catalog.system import SystemNeeds, system_needs
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.toolchain import search_paths
from conda_gpuenv.runtime.loader.elf import dynamic_names

_LOADED_BY_OTHERS = ("libpython", "libtorch", "libc10")


def installed_needs(environment: Environment) -> Iterator[tuple[InstalledPackage, SystemNeeds]]:
    """Yield each wheel that needs something."""
    if not environment.platform.startswith("linux"):
        return
    beside = {*environment.distributions, *environment.conda_packages}
    for name, wheel in environment.wheels.items():
        if (
            needs := system_needs(name, wheel.version, beside, partial(_outside_names, wheel))
        ) != SystemNeeds():
            yield wheel, needs


def _outside_names(wheel: InstalledPackage) -> set[str]:
    needed, own = set[str](), set[str]()
    for file in wheel.files:
        if ".so" in (name := file.rpartition("/")[2]):
            with suppress(OSError):
                soname, names = dynamic_names(f"{wheel.root}/{file}")
                own |= {name, soname}
                needed.update(names)
    return needed - own


def loader_settings(environment: Environment) -> dict[str, dict[str, Any]]:
    """By top-level module, what runtime/loader/system.py takes from the environment before its import."""
    prefix, settings = environment.prefix, dict[str, dict[str, Any]]()
    compiler = next(iter(sorted(prefix.glob("bin/*-conda-linux-gnu-gcc"))), None)
    for wheel, needs in installed_needs(environment):
        own: dict[str, Any] = {
            "programs": [name for name in needs.programs if (prefix / "bin" / name).exists()]
        }
        if any(any(prefix.glob(f"lib/{pattern}")) for pattern in needs.libraries):
            names = (name for name in _outside_names(wheel) if (prefix / "lib" / name).exists())
            # Python and the frameworks load their own.
            own["links"] = sorted(
                n for n in names if not (component_of(n) or n.startswith(_LOADED_BY_OTHERS))
            )
        if needs.compiles and compiler:
            own["compiler"] = compiler.name
        if needs.compiles == "cuda" and (prefix / "bin/nvcc").exists():
            own["programs"] += ["nvcc", "ninja"]
            own["search-paths"] = {
                name: [os.path.relpath(folder, prefix) for folder in folders]
                for name, folders in search_paths(environment).items()
            }
        if any(own.values()):
            settings |= dict.fromkeys(_modules(wheel), own)
    return settings


def _modules(wheel: InstalledPackage) -> list[str]:
    tops = (file.partition("/")[0] for file in wheel.files if file.endswith((".py", ".so")))
    return sorted({name for top in tops if not top.endswith(".libs") and (name := top.partition(".")[0])})
