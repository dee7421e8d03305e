"""The files that make an environment find its own libraries, and bringing them up to date."""

from __future__ import annotations

import errno
import inspect
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.catalog.libraries import with_needs
from conda_gpuenv.catalog.lookup import measured_builds
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.models.findings import Code, Finding, Severity, warning
from conda_gpuenv.models.machine import MAC_PLATFORMS
from conda_gpuenv.models.package import Package
from conda_gpuenv.prefix.compat import chooser, compat_libraries
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.pins import pin_files
from conda_gpuenv.prefix.pip_guard import guard_files, uv_variables, written_files
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.prefix.system import loader_settings
from conda_gpuenv.prefix.toolchain import compiler_variables, search_paths
from conda_gpuenv.runtime import loader
from conda_gpuenv.runtime.loader.layout import (
    CHOOSER,
    COMPAT_LINK_FOLDER,
    LIBDEVICE,
    LINK_FOLDER,
    SUPPLIED,
    WSL_DRIVER,
)
from conda_gpuenv.runtime.loader.pip_guard import CONSTRAINTS
from conda_gpuenv.runtime.scripts import SCRIPT_NAME, InPrefix, SearchPath, scripts
from conda_gpuenv.runtime.secrets import literal
from conda_gpuenv.runtime.variables import left_out, settable
from conda_gpuenv.storage import write_atomically

LOADER = "_conda_gpuenv"
_OPEN_THE_DRIVER = ("cuda", "numba", "pycuda", "triton", "warp")  # modules that need no framework for it
# By path from the prefix: a file's content, or a link's target.
Files = dict[str, bytes | Path]


def wire(prefix: Path) -> list[Finding]:
    """Make the link folder, the scripts, the loader, the pins and the pip guard match the environment."""
    environment, record = Environment(prefix), read_record(prefix) or Record()
    findings = []
    for name, content in _changes(environment, record).items():
        path = environment.prefix / name
        if content is None:
            _remove(path)
        elif isinstance(content, bytes):
            write_atomically(path, content)
        elif not _link(path, content):
            message = f"The file system of {prefix} allows no symbolic links."
            hint = "Python finds the GPU libraries all the same. For other programs, use another file system."
            findings = [warning(Code.LIBRARY_MISSING, message, hint)]
    # A lock or a record of format 1 may hold reserved names.
    return [*findings, *left_out(record.variables, Code.INVALID_SPEC, Severity.WARNING)]


def outdated(environment: Environment, *, pip_guard: bool = True) -> list[Path]:
    """The files that `wire` would write or remove. Without `pip_guard`, the guard counts as up to date."""
    record = read_record(environment.prefix) or Record()
    return [environment.prefix / name for name in _changes(environment, record, pip_guard)]


def remove_placeholders(environment: Environment) -> None:
    """Make way for the real distributions, which an installer would take to be there already."""
    for folder in environment.placeholders:
        shutil.rmtree(folder)


def is_wired(prefix: Path) -> bool:
    return any(_written(prefix))


def loaded_components(package: Package, record: Record | None = None) -> list[str]:
    """The components that the loader loads for `package`, where the environment has them."""
    if isinstance(package, Framework):
        own = [*package.components, *package.optional]
    else:
        measured = {name for build in measured_builds(package.name) for name in build.loads}
        own = ["cudart", *package.loads, *sorted(measured)]
    names = with_needs([*own, *(record.components if record else ())])
    return sorted(names, key=lambda name: name != "nvrtc")  # cuBLAS opens NVRTC by name as it loads


def _changes(
    environment: Environment, record: Record, pip_guard: bool = True
) -> dict[str, bytes | Path | None]:
    prefix = environment.prefix
    wanted, written = _loader(environment, record), list(_written(prefix))
    if pip_guard:
        wanted |= guard_files(environment, record)
        written += written_files(environment)
    is_guarded = CONSTRAINTS in wanted if pip_guard else (prefix / CONSTRAINTS).exists()
    if environment.is_conda:
        found = environment.layout().libraries().values()
        libraries = {name: path for names in found for name, path in names.items()}
        wanted |= _links(environment, libraries)
        wanted |= _scripts(environment, record, libraries.values(), is_guarded)
        wanted |= pin_files(prefix, record.pins)
    stale = (path.relative_to(prefix).as_posix() for path in written)
    changed = {name: content for name, content in wanted.items() if content != _content(prefix / name)}
    return {**{name: None for name in stale if name not in wanted}, **changed}


def _written(prefix: Path) -> Iterator[Path]:
    patterns = [f"{LINK_FOLDER}/*", f"{SUPPLIED}/{LIBDEVICE}", f"etc/conda/*activate.d/{SCRIPT_NAME}.*"]
    patterns += [f"{COMPAT_LINK_FOLDER}/*", CHOOSER]
    for site in ("Lib/site-packages", "lib/python*/site-packages"):
        patterns += [f"{site}/{LOADER}.pth", f"{site}/{LOADER}/*.*"]
    # conda links lib/python3.1 to lib/python3.10.
    linked = [folder for folder in prefix.glob("lib/python*") if folder.is_symlink()]
    found = (path for pattern in patterns for path in prefix.glob(pattern))
    return (path for path in found if not any(map(path.is_relative_to, linked)))


def _remove(path: Path) -> None:
    path.unlink()
    if path.parent.suffix == ".dist-info" and not any(path.parent.iterdir()):
        path.parent.rmdir()  # pip warns of an empty one


def _content(path: Path) -> bytes | Path | None:
    if path.is_symlink():
        return path.readlink()
    return path.read_bytes() if path.is_file() else None


def _link(path: Path, target: Path) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    try:
        path.symlink_to(target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        return False
    return True


def _links(environment: Environment, libraries: Mapping[str, str]) -> Files:
    prefix = environment.prefix
    files: Files = {}
    # cudatoolkit keeps libdevice loose, where XLA does not look.
    for loose in ("lib", "DLLs", "Library/bin"):
        if (libdevice := prefix / loose / Path(LIBDEVICE).name).is_file():
            files[f"{SUPPLIED}/{LIBDEVICE}"] = libdevice.read_bytes()
    if environment.is_windows:
        return files
    folders = {LINK_FOLDER: libraries}
    if script := chooser(environment):
        files[CHOOSER], folders[COMPAT_LINK_FOLDER] = script, {**libraries, **compat_libraries(environment)}
    for folder, paths in folders.items():
        files |= {f"{folder}/{n}": Path(os.path.relpath(path, prefix / folder)) for n, path in paths.items()}
    if os.path.exists(WSL_DRIVER):
        files[f"{LINK_FOLDER}/libcuda.so"] = Path(WSL_DRIVER)
    return files


def _scripts(environment: Environment, record: Record, paths: Collection[str], is_guarded: bool) -> Files:
    def in_prefix(path: str) -> InPrefix:
        inside = path.removeprefix(str(environment.prefix))
        return InPrefix(inside.replace("/", "\\") if environment.is_windows else inside)

    layout = environment.layout()
    if environment.is_windows:
        used = set(map(os.path.dirname, paths)) - {str(environment.prefix / "Library/bin")}  # conda's job
        folders = [in_prefix(folder) for folder in layout.library_folders() if folder in used]
    else:
        folders = [InPrefix(f"/{LINK_FOLDER}")] if paths else []
    components = [*record.components, *(name for each in environment.frameworks for name in each.components)]
    toolkit: dict[str, str | SearchPath] = {
        name: in_prefix(path) for name, path in layout.toolkit_variables(components).items()
    }
    if "CUDA_HOME" in toolkit:
        separator = ";" if environment.is_windows else ":"
        toolkit |= compiler_variables(record)
        toolkit |= {
            name: SearchPath([in_prefix(str(folder)) for folder in found], separator)
            for name, found in search_paths(environment).items()
            if found
        }
    variables = {**toolkit, **literal(settable(record.variables))}
    if is_guarded:
        variables |= uv_variables(environment, record)
    script = CHOOSER if chooser(environment) else ""
    return {**scripts(folders, variables, windows=environment.is_windows, chooser=script)}


def _loader(environment: Environment, record: Record) -> Files:
    if environment.site_packages is None:
        return {}
    site = environment.site_packages.relative_to(environment.prefix).as_posix()
    # An extension needs no entry: it imports its framework first.
    watched = {name: each for name, each in packages().items() if not (each.extends or each.advisory)}
    if environment.platform in MAC_PLATFORMS:  # there it only guards pip
        watched = {}
    modules = {module: name for name, package in watched.items() for module in package.modules}
    system = loader_settings(environment) if environment.is_conda else {}
    others = [*system, *(_OPEN_THE_DRIVER if chooser(environment) else ())]
    modules = {module: module for module in others} | modules
    settings = {
        "system": {modules[module]: needs for module, needs in system.items()},
        "prefix": os.path.relpath(environment.prefix, environment.site_packages),
        "patterns": environment.layout().patterns,
        "variables": list(settable(record.variables)),
        "frameworks": {
            name: {
                "components": loaded_components(package, record),
                "conda_first": environment.layout(frameworks().get(name)).conda_first,
                "links": package.links if isinstance(package, Framework) else (),
            }
            for name, package in watched.items()
        },
    }
    watcher = f"FrameworkWatcher({modules!r}, {'nvcc' in record.components})"
    start = f"{inspect.getsource(loader)}sys.meta_path.insert(0, {watcher})"
    scope = f"dict(sys=sys, __name__={LOADER!r}, __package__={LOADER!r})"
    sources = sorted(Path(loader.__file__).parent.glob("*.py"))
    return {
        **{f"{site}/{LOADER}/{source.name}": source.read_bytes() for source in sources},
        f"{site}/{LOADER}/settings.json": json.dumps(settings, indent=1).encode(),
        f"{site}/{LOADER}.pth": f"import sys; exec({start!a}, {scope})\n".encode(),
    }
