"""What a package's source says about its build, read from its files. None of its code is run."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.sources.folders import source_files
from conda_gpuenv.sources.unpacking import existing_folder, identity, scratch_folder, unpack
from conda_gpuenv.storage import recall, remember, tomllib

_NOT_COMPILED = re.compile(r"(^|/)(tests?|examples?|docs?|benchmarks?|site-packages)/")
_CAN_COMPILE = re.compile(r"(?i)\bhooks?\b|\bbuild\.py|\bscript *=|cmake|meson|maturin|cmdclass")


@dataclass(frozen=True)
class SourceInfo:
    compiles: bool  # C, C++ or Cython
    compiles_cuda: bool  # as far as its files show, it may
    frameworks: tuple[str, ...]  # those that its build imports or requires
    imports: tuple[str, ...]  # of its setup.py
    modules: tuple[str, ...]  # the top-level ones that it holds
    variables: tuple[str, ...]  # those that its setup.py may read
    has_script: bool
    backend: str
    backend_path: tuple[str, ...]
    build_requirements: tuple[str, ...]
    name: str
    version: str
    requirements: tuple[str, ...] | None  # as its publisher recorded them; None if only a build can tell
    extras: tuple[str, ...]
    requires_python: str


def read_source(network: Network, package: PipPackage) -> SourceInfo:
    """Read an sdist, a commit or a folder."""
    if package.is_folder:
        return read_folder(existing_folder(package))
    key = (source := identity(package)) and [source, [each.name for each in fields(SourceInfo)]]
    if key and (known := recall("declarations", key)):
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in known.items()}
        return SourceInfo(**values)
    with scratch_folder() as scratch:
        info = read_folder(unpack(network, package, Path(scratch)))
    if key:
        remember("declarations", key, asdict(info))
    return info


def _text(path: Path) -> str:
    with suppress(OSError):  # the build will say so, if it needs the file
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""


def _table(folder: Path, name: str) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError):  # the build reports a broken file better than we can
        return dict(tomllib.loads(_text(folder / "pyproject.toml"))[name])
    return {}


def runs_code_for_metadata(folder: Path) -> bool:
    project = _table(folder, "project")
    dynamic = {"version", "dependencies", "optional-dependencies", "requires-python"}
    is_project = any((folder / name).is_file() for name in ("setup.py", "pyproject.toml"))
    return is_project and not ("version" in project and dynamic.isdisjoint(project.get("dynamic", ())))


def listed_requirements(folder: Path) -> list[str]:
    """Those in its [project] table, with those of every extra."""
    project = _table(folder, "project")
    with suppress(AttributeError, TypeError):  # the build reports a broken table
        lists = [project.get("dependencies", ()), *project.get("optional-dependencies", {}).values()]
        return [str(line) for lines in lists for line in lines]
    return []


def read_folder(folder: Path) -> SourceInfo:
    script, system = _text(folder / "setup.py"), _table(folder, "build-system")
    lines = re.findall(r"(?:^|;)\s*(?:from\s+(\w+)|import\s+([\w., ]+))", script, re.M)
    imports = {name for one, many in lines for name in [one, *re.findall(r"(?:^|,) *(\w+)", many)] if name}
    required = parse_requirements(map(str, system.get("requires", ["setuptools"])))
    names = {requirement.name for requirement in required}
    # It builds for the framework that it imports most. Another is a back end that must be switched on.
    counts = {
        f.name: sum(bool({*re.findall(r"\w+", " ".join(line))} & {*f.modules}) for line in lines)
        for f in frameworks().values()
    }
    main = max(counts, key=counts.__getitem__)
    used = [
        f
        for f in frameworks().values()
        if (f.name == main and imports & {*f.modules}) or names & f.distributions
    ]
    files = [name for name in source_files(folder) if not _NOT_COMPILED.search(name)]
    backend = str(system.get("build-backend", "setuptools.build_meta:__legacy__"))
    can_compile = script or "backend-path" in system or _CAN_COMPILE.search(_text(folder / "pyproject.toml"))
    has_kernels = any(name.endswith(".cu") for name in files) or "CUDAExtension(" in script
    record = PathDistribution(folder).metadata if (folder / "PKG-INFO").is_file() else None
    stated = re.search(r"""\bname\s*=\s*["']([\w.-]+)["']""", script.rpartition("setup(")[2])
    tops = (re.match(r"(?:src/)?(\w+)(?:\.py|/__init__\.py)$", name) for name in files)
    name = _table(folder, "project").get("name", stated[1] if stated else "")
    return SourceInfo(
        compiles=bool(
            re.search(r"Extension\(|cythonize\(", script) or re.search("meson|scikit_build", backend)
        ),
        compiles_cuda=bool(can_compile and has_kernels),
        frameworks=tuple(framework.name for framework in used),
        imports=tuple(sorted(imports)),
        modules=tuple(top[1] for top in tops if top and top[1] != "setup"),
        variables=tuple(sorted(set(re.findall(r"""["']([A-Z][A-Z\d_]{2,})["']""", script)))),
        has_script=bool(script),
        backend=backend,
        backend_path=tuple(system.get("backend-path", ())),
        build_requirements=tuple(map(str, required)),
        name=str((record and record.get("Name")) or name),
        version=(record and record.get("Version")) or "0",
        requirements=_recorded_requirements(folder, script),
        extras=tuple(record.get_all("Provides-Extra", ())) if record else (),
        requires_python=(record and record.get("Requires-Python")) or "",
    )


def _recorded_requirements(folder: Path, script: str) -> tuple[str, ...] | None:
    if (folder / "PKG-INFO").is_file() and (lines := PathDistribution(folder).requires):
        return tuple(lines)
    # Older setuptools wrote them to requires.txt alone, and left that out where there are none.
    for egg in [*folder.glob("*.egg-info/PKG-INFO"), *folder.glob("*/*.egg-info/PKG-INFO")]:
        return tuple(PathDistribution(egg.parent).requires or ())
    # distutils recorded nothing, but a script that is a package's only settings would have to name them.
    has_settings = any((folder / name).exists() for name in ("setup.cfg", "pyproject.toml"))
    return () if "setup(" in script and "_requires" not in script and not has_settings else None
