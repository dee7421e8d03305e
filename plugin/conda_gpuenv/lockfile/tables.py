"""The lock, key by key. Format 2 only adds keys to format 1. None may change its name, place or meaning.

The tables below alone decide the keys and their order. A key is read into, and written from, the model's
attribute of the same name; after a rename there, `load` and `dump` must pass that key by hand.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.lockfile.documents import without_empties
from conda_gpuenv.lockfile.model import Lock, Part, PartName, Reading
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.kernels import Kernels
from conda_gpuenv.models.machine import Capability, Gpu, Machine
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Plan
from conda_gpuenv.models.spec import ReadOptions, SourceSettings
from conda_gpuenv.prefix.record_v1 import PIN
from conda_gpuenv.runtime.secrets import concealed
from conda_gpuenv.spec.copying import absolute
from conda_gpuenv.spec.requirements import path_from, project_path, with_path

FORMAT = 2


def _key(name: str) -> str:
    return name.replace("_", "-")


def _parsable(location: str) -> str:
    if "${" not in location:
        _ = urlsplit(location).port  # raises ValueError for a malformed host or port
    return location


_Row = TypeVar("_Row")
_Line = Annotated[str, Field(pattern=r"^[^\x00-\x08\x0a-\x1f]+$")]
_Location = Annotated[_Line, AfterValidator(_parsable)]  # a URL, a path or a channel's name
_Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
_Filename = Annotated[str, Field(pattern=r"^\w[^/\\\x00-\x1f]*$")]
_Version = Annotated[str, Field(pattern=r"^[0-9][\w.+!]*$")]
_Dotted = Annotated[str, Field(pattern=r"^[0-9]+\.[0-9][\w.]*$")]
_Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]
_Count = Annotated[int, Field(ge=0)]
_KernelTarget = Annotated[str, Field(pattern=r"^[0-9]{2,3}[af]?$")]


class _Table(BaseModel):
    """A key with a default is left out of the file when it is empty. The others are always written."""

    model_config = ConfigDict(strict=True, extra="forbid", alias_generator=_key, defer_build=True)

    def arguments(self, **converted: Any) -> dict[str, Any]:
        """Return this table as keyword arguments, with `converted` in place of the values as read."""
        return {name: tuple(value) if isinstance(value, list) else value for name, value in self} | converted

    @classmethod
    def dump(cls, source: object, **converted: Any) -> dict[str, Any]:
        """Return this table's keys in order, each from `converted` or else from `source`'s attribute."""
        return {
            _key(name): converted[name] if name in converted else getattr(source, name)
            for name in cls.model_fields
        }


class _Sources(_Table):
    index_url: _Location | None = None
    extra_index_urls: list[_Location] = []
    find_links: list[_Location] = []
    vendor_mirrors: dict[str, _Location] = {}


class _Kernels(_Table):
    cubins: list[_KernelTarget] = []
    ptx: list[_KernelTarget] = []


class _Build(_Table):
    version: _Version
    source: Literal["conda", "pypi", "vendor"]
    cuda: _Version | None = None
    cudnn: _Version | None = None
    kernels: _Kernels | None = None
    glibc: _Version | None = None
    glibcxx: _Version | None = None
    bundled: list[_Name] = []
    evidence: Literal["measured", "documented", "inferred"]
    broken: str | None = None


class _Target(_Table):
    platform: Annotated[str, Field(pattern=r"^[a-z]+-\w+$")]
    driver: _Version | None = None
    glibc: _Dotted | None = None
    gpus: list[Annotated[str, Field(pattern=r"^[0-9]+\.[0-9]+$")]] = []
    python: _Dotted
    cuda: _Dotted | None = None
    cudnn: _Version | None = None
    components: list[_Name] = []
    requested: list[_Line] = []
    pins: list[Annotated[str, Field(pattern=f"^{PIN}$")]] = []
    conda: Annotated[list[str], Field(min_length=1)]  # keys of the document's `conda`
    pip: list[str] = []  # keys of its `pip`
    builds: dict[str, _Build] = {}


class _PartTarget(_Target):
    """It lists only the packages that the target's own plan lacks."""

    conda: list[str] = []
    without: list[str] = []  # the keys of the target's own packages that it does not have


class _Part(_Table):
    spec_sha256: _Sha256
    targets: dict[str, _PartTarget] = {}


class _Reading(_Table):
    spec: _Line | None = None  # from the lock's folder
    cpu: bool = False
    flags: dict[str, str | bool | list[str]] = {}


class _Conda(_Table):
    name: _Name
    version: Annotated[str, Field(pattern=r"^\w[\w.+!]*$")]
    build: _Line
    build_number: _Count
    channel: _Location
    subdir: _Name
    filename: _Filename
    sha256: _Sha256
    md5: str = ""
    size: _Count
    depends: list[_Line] = []
    constrains: list[_Line] = []
    noarch: str = ""


class _Pip(_Table):
    name: _Name
    version: _Line = ""
    kind: Literal["wheel", "sdist", "git", "directory", "editable"]
    filename: _Filename = ""
    sha256: _Sha256 = ""
    size: _Count
    url: _Location = ""
    origin: _Line
    ref: _Line = ""
    in_place: bool = False
    optional: bool = False


class _Document(_Table):
    format: Literal[1, 2]
    name: str | None = None
    spec_sha256: _Sha256
    reading: _Reading | None = None
    folders: dict[str, _Sha256] = {}
    recipes: dict[str, _Sha256] = {}
    sources: _Sources | None = None
    targets: Annotated[dict[str, _Target], Field(min_length=1)]
    extras: dict[str, _Part] = {}
    groups: dict[str, _Part] = {}
    conda: dict[str, _Conda]
    pip: dict[str, _Pip] = {}
    variables: Annotated[
        dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str], Field(min_length=1)
    ] = {}


def load(data: Mapping[str, Any], folder: Path) -> Lock:
    """Return the lock in a parsed file. Raises ValueError or pydantic's ValidationError."""
    document = _Document.model_validate(data)
    conda = {key: _load_conda(key, row) for key, row in document.conda.items()}
    pip = {key: _load_pip(key, row) for key, row in document.pip.items()}
    plans = {name: _load_plan(name, row, conda, pip, document) for name, row in document.targets.items()}
    sources = SourceSettings(**(document.sources or _Sources()).arguments())
    reading = _load_reading(document.reading or _Reading(), folder) if document.format > 1 else None
    rows = {PartName("extra", name): row for name, row in document.extras.items()}
    rows |= {PartName("group", name): row for name, row in document.groups.items()}
    parts = {name: _load_part(name, row, conda, pip, document) for name, row in rows.items()}
    return Lock(
        document.spec_sha256,
        plans,
        document.name,
        document.recipes,
        sources,
        reading,
        document.folders,
        parts,
    )


def dump(lock: Lock, folder: Path) -> dict[str, Any]:
    """Return the document, with its keys in the order of the file."""
    plans = dict(sorted(lock.targets.items()))
    conda = {_conda_key(package): _Conda.dump(package) for plan in lock.plans() for package in plan.conda}
    pip = {_pip_key(package): _dump_pip(package) for plan in lock.plans() for package in plan.pip}
    parts = {name: _dump_part(part, plans) for name, part in sorted(lock.parts.items())}
    document = _Document.dump(
        lock,
        format=FORMAT if lock.reading else 1,
        reading=lock.reading and _dump_reading(lock.reading, folder),
        folders=dict(sorted(lock.folders.items())),
        extras={name: row for (kind, name), row in parts.items() if kind == "extra"},
        groups={name: row for (kind, name), row in parts.items() if kind == "group"},
        recipes=dict(sorted(lock.recipes.items())),
        sources=_Sources.dump(lock.sources),
        targets={name: _dump_plan(plan) for name, plan in plans.items()},
        conda=dict(sorted(conda.items())),
        pip=dict(sorted(pip.items())),
        variables=None,
    )
    document = dict(without_empties(document))
    if lock.variables:  # added last, since a variable may be empty
        document["variables"] = dict(sorted(lock.variables.items()))
    return document


def _load_reading(row: _Reading, folder: Path) -> Reading:
    flags = {key.replace("-", "_"): value for key, value in row.flags.items()}
    if flags.pop("no_install_project", False):
        flags["install_project"] = False
    try:
        options = ReadOptions.from_json(flags)
    except ValueError as error:
        raise ValueError(f"reading.flags: {error}") from None
    options = replace(options, with_packages=tuple(absolute(line, folder) for line in options.with_packages))
    return Reading(Path(os.path.abspath(folder / row.spec)) if row.spec else None, options, row.cpu)


def _dump_reading(reading: Reading, folder: Path) -> dict[str, Any]:
    flags = {_key(name): value for name, value in reading.options.to_json().items()}
    flags["no-install-project"] = not flags.pop("install-project", True)  # a false value is not written
    flags["with-packages"] = [
        with_path(line, path_from(folder.absolute(), Path(path))) if (path := project_path(line)) else line
        for line in reading.options.with_packages
    ]
    is_near = reading.spec and reading.spec.drive == folder.absolute().drive
    spec = Path(os.path.relpath(str(reading.spec), folder)).as_posix() if is_near else None
    return _Reading.dump(reading, spec=spec, flags=flags)


def _load_part(
    part: PartName,
    row: _Part,
    conda: Mapping[str, CondaPackage],
    pip: Mapping[str, PipPackage],
    document: _Document,
) -> Part:
    plans = {}
    for name, own in row.targets.items():
        (base,) = _look_up([name], document.targets, f"{part.kind}s.{part.name}.targets")
        conda_keys = [key for key in (*base.conda, *own.conda) if key not in own.without]
        pip_keys = [key for key in (*base.pip, *own.pip) if key not in own.without]
        plan = _load_plan(
            name, own.model_copy(update={"conda": conda_keys, "pip": pip_keys}), conda, pip, document
        )
        plans[name] = replace(plan, pip=tuple(sorted(plan.pip, key=lambda package: package.name)))
    return Part(row.spec_sha256, plans)


def _dump_part(part: Part, bases: Mapping[str, Plan]) -> dict[str, Any]:
    targets = {}
    for name, plan in sorted(part.targets.items()):
        own, base = _dump_plan(plan), _dump_plan(bases[name])
        added = {key: sorted(set(own[key]) - set(base[key])) for key in ("conda", "pip")}
        without = sorted({*base["conda"], *base["pip"]} - {*own["conda"], *own["pip"]})
        targets[name] = own | added | {"without": without}
    return _Part.dump(part, targets=targets)


def _look_up(keys: list[str], table: Mapping[str, _Row], where: str) -> tuple[_Row, ...]:
    for key in keys:
        if key not in table:
            raise ValueError(f"{where}: {key!r} is not known")
    return tuple(table[key] for key in keys)


def _load_plan(
    name: str,
    row: _Target,
    conda: Mapping[str, CondaPackage],
    pip: Mapping[str, PipPackage],
    document: _Document,
) -> Plan:
    where = f"targets.{name}"
    builds = {key: _load_build(key, row.platform, build) for key, build in row.builds.items()}
    cudnn_build = builds.pop(CUDNN, None)
    _look_up(list(builds), frameworks(), f"{where}.builds")
    _look_up(row.components, components(), f"{where}.components")
    gpus = tuple(Gpu(Capability.parse(text)) for text in row.gpus)
    return Plan(
        target=Machine(platform=row.platform, gpus=gpus, driver=row.driver, glibc=row.glibc, name=name),
        python=row.python,
        cuda=row.cuda,
        cudnn=row.cudnn,
        components=tuple(row.components),
        requested=tuple(row.requested),
        pins=tuple(row.pins),
        conda=_look_up(row.conda, conda, f"{where}.conda"),
        pip=_look_up(row.pip, pip, f"{where}.pip"),
        frameworks=builds,
        cudnn_build=cudnn_build,
        variables=concealed(document.variables),  # the first locks held secrets
    )


def _dump_plan(plan: Plan) -> dict[str, Any]:
    return _Target.dump(
        plan,
        platform=plan.target.platform,
        driver=plan.target.driver,
        glibc=plan.target.glibc,
        gpus=[f"{major}.{minor}" for major, minor in plan.target.capabilities],
        conda=[_conda_key(package) for package in plan.conda],
        pip=[_pip_key(package) for package in plan.pip],
        builds={build.package: _dump_build(build) for build in plan.builds},
    )


def _load_build(package: str, platform: str, row: _Build) -> Build:
    kernels = Kernels(**row.kernels.arguments()) if row.kernels else None
    return Build(package=package, platform=platform, **row.arguments(kernels=kernels))


def _dump_build(build: Build) -> dict[str, Any]:
    return _Build.dump(build, kernels=_Kernels.dump(build.kernels) if build.kernels else None)


def _conda_key(package: CondaPackage) -> str:
    return f"{package.subdir}/{package.filename}"


def _load_conda(key: str, row: _Conda) -> CondaPackage:
    if not row.filename.startswith(f"{row.name}-{row.version}-{row.build}."):
        raise ValueError(f"conda.{key}: its name, version and build are not those of its filename")
    return CondaPackage(**row.arguments())


def _pip_key(package: PipPackage) -> str:
    """Paddle's indexes give different builds one file name, so the origin is part of the key."""
    name = package.filename or package.name
    if package.ref:  # two targets may have different commits
        name += "@" + package.url.partition("#")[0].rpartition("@")[2][:12]
    return name if package.origin in ("index", "url") else f"{package.origin}/{name}"


def _load_pip(key: str, row: _Pip) -> PipPackage:
    is_file = row.kind in ("wheel", "sdist")
    if is_file and not (row.filename and row.sha256):
        raise ValueError(f"pip.{key}: a {row.kind} needs a filename and a sha256")
    if (row.origin == "url" or not is_file) and not row.url:
        raise ValueError(f"pip.{key}: its url is missing")
    return PipPackage(**row.arguments())


def _dump_pip(package: PipPackage) -> dict[str, Any]:
    # A file from an index comes through each user's own mirror, so its URL is not kept.
    return _Pip.dump(package, url=package.url if package.origin == "url" else None)
