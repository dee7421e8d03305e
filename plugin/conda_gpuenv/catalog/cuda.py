"""CUDA releases, the drivers that they need and the GPU generations that they serve."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from conda_gpuenv.catalog import read_data
from conda_gpuenv.models.machine import Capability
from conda_gpuenv.models.versions import major, numbers, series


@dataclass(frozen=True)
class Generation:
    name: str
    first_cuda: str  # the first that knows the card, and can compile for it
    runs_from: str  # the first that runs on it, if only through the code for an earlier card
    last_cuda: str | None
    last_driver: str | None


@cache
def _data() -> dict[str, Any]:
    return read_data("cuda.toml")


@cache
def generations() -> dict[Capability, Generation]:
    """Every known compute capability, lowest first."""
    found = {
        Capability.parse(text): Generation(
            name=row["name"],
            first_cuda=row["first-cuda"],
            runs_from=row.get("runs-from", row["first-cuda"]),
            last_cuda=row.get("last-cuda"),
            last_driver=row.get("last-driver"),
        )
        for row in _data()["generations"]
        for text in row["capabilities"]
    }
    return dict(sorted(found.items()))


def generation_of(capability: Capability) -> Generation | None:
    """Look up a capability. A future one gets the row before it; an impossible one gives None."""
    known = generations()
    if capability in known:
        return known[capability]
    before = max((other for other in known if other < capability), default=None)
    still_growing = capability.major in _data()["open-majors"] or capability.major > max(known).major
    if before is None or not still_growing:
        return None
    return replace(known[before], name=f"{known[before].name} or later")


def releases() -> list[str]:
    """Every known CUDA release, oldest first."""
    return list(_data()["paired-driver"])


def paired_driver(cuda: str) -> str:
    """The driver branch released with `cuda`. Beyond the table, the oldest that it can be."""
    branches: dict[str, str] = _data()["paired-driver"]
    for release, branch in branches.items():
        if numbers(release) >= numbers(series(cuda)):
            return branch
    # Every release has had a branch of its own, numbered at least 5 above the one before.
    later = numbers(series(cuda))[1] - numbers(release)[1] if major(cuda) == major(release) else 1
    return str(int(branch) + 5 * later)


def oldest_driver(cuda: str, *, windows: bool) -> str:
    """The oldest driver that runs machine code built with `cuda`."""
    table = _data()["oldest-driver"]
    row = table.get(series(cuda)) or table.get(str(major(cuda)))
    return str(row["windows" if windows else "linux"]) if row else paired_driver(cuda)


def compat_branches(compat: str) -> list[int]:
    """The older driver branches on which the libcuda of driver `compat` runs."""
    return list(_data()["compat-branches"].get(str(major(compat)), ()))


def compat_releases() -> list[str]:
    """The driver branches from which libraries for forward compatibility are known."""
    return list(_data()["compat-branches"])


def majors() -> list[int]:
    return sorted({major(release) for release in releases()})


def cuda_of_ptx(version: tuple[int, int]) -> str | None:
    """The first CUDA that writes this version of PTX. None before CUDA 11."""
    ptx_major, ptx_minor = version
    if ptx_major < 7:
        return None
    # CUDA 12.5 and 12.6 share PTX 8.5, so the rest of that major is one behind.
    minor = ptx_minor + 1 if ptx_major == 8 and ptx_minor > 5 else ptx_minor
    return f"{ptx_major + 4}.{minor}"


def newest_gcc(cuda: str) -> int:
    """The newest GCC major that nvcc accepts, for a CUDA before 12."""
    return int(max(gcc for first, gcc in _data()["newest-gcc"].items() if numbers(first) <= numbers(cuda)))


def cuda_of_driver(driver: str) -> str:
    """The CUDA version that `driver` reports, which is conda's `__cuda`. Beyond the table, its last."""
    paired = [release for release in releases() if int(paired_driver(release)) <= major(driver)]
    return paired[-1] if paired else "8.0"
