"""The frameworks: the packages that others link against. docs/catalog.md describes their keys."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from packaging.specifiers import SpecifierSet

from conda_gpuenv.catalog import as_fields, package_files
from conda_gpuenv.models.machine import Capability
from conda_gpuenv.models.package import Package
from conda_gpuenv.models.versions import numbers


@dataclass(frozen=True)
class WheelFamily:
    """A distribution whose releases are GPU builds of the framework."""

    name: str
    cuda: str | None = None  # where the name tells
    extras: tuple[str, ...] = ()  # bring NVIDIA's wheels
    extras_from: str = "0"
    alongside: tuple[str, ...] = ()  # installed at the same version
    on_request: bool = False  # an old name, which is looked for only when the user writes it


@dataclass(frozen=True)
class CondaFamily:
    name: str  # the package whose build tells GPU from CPU
    packages: tuple[str, ...]  # every package that holds or selects the framework's files
    alongside: tuple[str, ...] = ()


@dataclass(frozen=True)
class Vendor:
    """A place where a package's builds are published. `key` names it for mirrors."""

    key: str
    url: str = ""
    index: str = ""
    tags: tuple[str, ...] = ()
    pages: Mapping[str, str] = field(default_factory=dict)
    channel: str = ""
    page: str = ""  # for a package that is not a framework: where the builds for one framework and CUDA are

    @property
    def later_tags(self) -> tuple[str, ...]:
        """The index tags that may have appeared since: the rest of the last major, and the next one's first.

        Most do not exist, and a file host may answer 403 for those.
        """
        if not self.tags:
            return ()
        last = max(int(tag.removeprefix("cu")) for tag in self.tags)
        next_major = (last // 10 + 1) * 10
        return tuple(f"cu{number}" for number in range(last + 1, next_major + 1))


@dataclass(frozen=True)
class Need:
    """Requirements that some of a framework's builds have and do not declare."""

    versions: str = ""
    system: str = ""
    channel: str = ""  # it is about the conda builds of this channel; otherwise about the wheels
    python: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    optional: bool = False  # it runs without them, so the doctor does not miss them
    limits: tuple[str, ...] = ()  # on conda and pip packages, if they are there

    def applies_to(self, version: str, platform: str, channel: str | None = None) -> bool:
        """`channel` is the name or URL, with no subdir, of a conda build's channel; None for a wheel."""
        if channel is None:
            same_origin = not self.channel
        else:
            same_origin = bool(self.channel) and channel.rstrip("/").rpartition("/")[2] == self.channel
        return same_origin and platform.startswith(self.system) and within(version, self.versions)


@dataclass(frozen=True)
class PtxFault:
    """Reports that some releases fail on cards which they serve only through PTX."""

    versions: str
    capability_majors: tuple[int, ...]
    report: str
    hint: str
    fatal: bool = False  # they are refused; otherwise they are planned with a warning

    def applies_to(self, version: str, capability: Capability) -> bool:
        return capability.major in self.capability_majors and within(version, self.versions)


def within(version: str, versions: str) -> bool:
    """Whether `version` meets the specifier `versions`. A pre-release counts as its final release."""
    release = ".".join(map(str, numbers(version)))
    return bool(release) and SpecifierSet(versions).contains(release)


@dataclass(frozen=True)
class Loading:
    """How a framework asks for the libraries that its binaries do not link. Ranges are of its versions."""

    opens: tuple[str, ...] = ()  # components that it opens by name, and cannot do without
    opener: tuple[str, ...] = ()  # patterns for the binary that asks; the first that matches counts
    unversioned: str | None = None  # these ask for libcudnn.so, not libcudnn.so.8
    finds_wheels: str | None = None  # these load NVIDIA's wheels by path
    leaves: tuple[str, ...] = ()  # but not these components, which are left to the loader's search


@dataclass(frozen=True, eq=False, kw_only=True)
class Framework(Package):
    components: tuple[str, ...]
    oldest: str
    wheels: tuple[WheelFamily, ...]
    conda: CondaFamily
    aliases: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # components that it uses where they are installed
    links: tuple[str, ...] = ()  # other libraries that its Linux wheels link and do not bring
    build_info: tuple[str, ...] = ()  # patterns for the files that name the CUDA and cuDNN it was built with
    also_loads: tuple[str, ...] = ()  # patterns for the libraries, besides the core, that its import loads
    exports: tuple[str, ...] = ()  # patterns for the libraries that extensions link, the main one first
    symbols: tuple[str, ...] = ()  # how the names that those libraries define start
    cxx11_abi_from: tuple[tuple[str, str], ...] = ()  # releases and CUDAs from which its wheels use that ABI
    prefers_own_cuda: bool = False
    takes_later_cuda_from: str = "11"  # a build for an older CUDA needs the libraries of that very minor
    cpu_wheel: str | None = None
    needed_by: tuple[str, ...] = ()  # patterns for packages that are made for it and do not declare it
    vendor: tuple[Vendor, ...] = ()
    needs: tuple[Need, ...] = ()
    ptx_faults: tuple[PtxFault, ...] = ()
    loading: Loading = Loading()
    companions: tuple[str, ...] = ()  # the packages that are published beside each of its builds


_TABLES: dict[str, type] = {"wheels": WheelFamily, "vendor": Vendor, "needs": Need, "ptx_faults": PtxFault}


def _load(name: str) -> Framework:
    values = as_fields(package_files()[name])
    values.pop("builds", None)
    for key, kind in _TABLES.items():
        values[key] = tuple(kind(**as_fields(row)) for row in values.get(key, ()))
    values["conda"] = CondaFamily(**as_fields(values["conda"]))
    values["loading"] = Loading(**as_fields(values.get("loading", {})))
    gpu_wheels = [wheel for family in values["wheels"] for wheel in (family.name, *family.alongside)]
    distributions = filter(None, [*gpu_wheels, *values.get("twins", ()), values.get("cpu_wheel")])
    companions = [
        other for other, file in package_files().items() if file.get("companion") and file["extends"] == name
    ]
    return Framework(
        name=name,
        distributions=frozenset(distributions),
        conda_names=values["conda"].packages,
        companions=tuple(companions),
        **values,
    )


@cache
def frameworks() -> dict[str, Framework]:
    """The packages whose data files list `wheels`, by name."""
    return {name: _load(name) for name, file in package_files().items() if "wheels" in file}


def framework_named(name: str) -> Framework | None:
    """Find a framework by any name that people or packages give it."""
    name = name.strip().lower().replace("_", "-")
    for framework in frameworks().values():
        if name in (framework.name, *framework.aliases) or name in framework.distributions:
            return framework
    return None
