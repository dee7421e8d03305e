"""Follow the import and first use of a framework or a package through the loader model."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.catalog.sonames import cuda_majors_of, sonames, unversioned
from conda_gpuenv.doctor.gpu_packages import InstalledGpuPackage
from conda_gpuenv.doctor.inventory import InstalledFramework, Inventory, cuda_major_of, matching
from conda_gpuenv.doctor.loading.loader import (
    LinuxProcess,
    Loaded,
    LoadRequest,
    Process,
    Route,
    WindowsProcess,
    names_in,
    system_files,
    try_read_binary,
)
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.doctor.loading.trace import DRIVER_NAMES, LIBSTDCXX, GpuLibrary, NeededLibrary, Trace
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.versions import major, numbers, series
from conda_gpuenv.prefix.wiring import LOADER, loaded_components
from conda_gpuenv.runtime.loader.elf import dynamic_names
from conda_gpuenv.runtime.loader.layout import WSL_DRIVER
from conda_gpuenv.runtime.loader.trigger import SWITCH, is_switched_off
from conda_gpuenv.scan.contents import component_in, unhashed

# These releases of cuDNN open NVRTC under its unversioned name, and abort without it.
_CUDNN_OPENS_NVRTC = ((8, 5), (8, 6), (8, 7), (8, 8))


class Tracer:
    def __init__(self, inventory: Inventory, shell: Shell, installed: InstalledFramework | None) -> None:
        self._inventory, self._shell, self._installed = inventory, shell, installed
        self._environment = environment = inventory.environment
        self._copies = environment.layout(installed.framework if installed else None).libraries()
        self._files = {name: Path(path) for names in self._copies.values() for name, path in names.items()}
        switched_off = is_switched_off(shell.variables.get(SWITCH, ""))
        site = environment.site_packages
        self._has_loader = bool(site and (site / f"{LOADER}.pth").is_file()) and not switched_off
        self._executable = environment.python or environment.prefix / "bin" / "python"
        self._process = self._start()

    def trace(self) -> Trace:
        process, installed = self._process, self._installed
        caller = Loaded(self._executable, Route.PRELOADED, None)
        if installed:
            process.preloaded = self._preloaded(installed)
            core = matching(installed.binaries, installed.framework.core)
            for path in _imported_first(core):
                process.load(path)
            openers = [*matching(installed.binaries, installed.framework.loading.opener), *core]
            caller = process.load(openers[0]) if openers else caller
        for name in self._opened_by_name(installed) if installed else self._all_library_names():
            process.open(name, caller)
        if installed:
            self._link_other_modules(installed)
        self._open_cudnn_parts()
        if not self._environment.is_windows:
            for name in DRIVER_NAMES:
                process.open(name, caller)
        return Trace(self._inventory, self._shell, installed, process, self._needs())

    def trace_package(
        self, package: InstalledGpuPackage, build: Build, cuda: str | None
    ) -> list[LoadRequest]:
        """Follow a package's import, after its framework's if it has one. Return the requests that fail.

        `cuda` chooses among its libraries, where it has one for each release.
        """
        environment, known = self._environment, package.known
        process = self._process = self._start(package.binaries)
        if self._installed:
            self.trace()
        elif known and not known.extends and self._has_loader:
            process.preloaded = self._loader_files(loaded_components(known, self._inventory.record), ())
        if build.needs_nvidia_wheels:
            process.preloaded = {**self._wheel_files(), **process.preloaded}
        first = len(process.requests)
        own = {path.name for path in package.binaries}
        libraries = package.core or [path for path in package.binaries if not component_in(path.name)]
        if build.kernels_by_cuda:
            libraries = [path for path in libraries if cuda and cuda_in(path.name) == series(cuda)]
        libraries, linked = _imported_first(libraries), _linked_by(libraries)
        if package.core:
            names = {path.name for path in libraries}
            importers = (path for path in package.binaries if _linked_by([path]) & names)
            callers = [process.load(path) for path in [*importers, *libraries]]
        else:  # any of them may be optional, so only NVIDIA's libraries are asked for
            callers = [Loaded(path, Route.PRELOADED, try_read_binary(path)) for path in libraries]
            for caller in callers:
                for name in caller.binary.needed if caller.binary else ():
                    component = None if name in own else component_of(name)
                    # The scan leaves out a name that fits several CUDA majors, though the linker needs it.
                    if component and (component.name in build.loads or len(cuda_majors_of(name)) > 1):
                        process.link(name, caller)
        asked = {component.name for name in linked - own if (component := component_of(name))}
        for name in build.loads if callers and not build.kernels_by_cuda else ():
            if name == CUDNN and build.cudnn and major(build.cudnn) >= 8:  # libcudnn only opens its parts
                cudnn = (each for each in process.loaded if _is_cudnn(unhashed(each.path.name)))
                process.open(_cudnn_ops(major(build.cudnn), environment.is_windows), next(cudnn, callers[-1]))
            elif name not in asked:
                # Its files tell only the major, whose later minors share their names.
                for soname in sonames(name, replace(build, cuda=f"{major(build.cuda or '0')}.9")):
                    process.open(soname, callers[-1])
        return [r for r in process.requests[first:] if r.answer is None and r.name not in own]

    def copies(self, component: str) -> dict[str, str]:
        """The environment's files of a component, by name."""
        return self._copies[component]

    def _start(self, binaries: Sequence[Path] = ()) -> Process:
        if not self._environment.is_windows:
            preload = re.findall(r"[^\s:]+", self._shell.variables.get("LD_PRELOAD", ""))
            return LinuxProcess(self._executable, self._shell.folders, preload)
        # Frameworks add their own DLL folders, and conda's Python adds Library\bin.
        own = [path.parent for path in (*binaries, *(self._installed.binaries if self._installed else ()))]
        own += [self._environment.prefix / "Library/bin"]
        if self._has_loader:
            own += [path.parent for path in self._files.values()]
        folders = list(dict.fromkeys(own))
        return WindowsProcess(self._executable, [*folders, *self._shell.folders], folders)

    def _preloaded(self, installed: InstalledFramework) -> dict[str, Path]:
        framework, environment = installed.framework, self._environment
        files = {}
        if installed.version_is_in(framework.loading.finds_wheels):
            left = list(framework.loading.leaves)
            # Only what they open: a runtime that a binary links is left to the linker's search.
            if not environment.is_windows and "cudart" not in framework.loading.opens:
                left.append("cudart")
            names = {name for component in left for name in self._copies[component]}
            files = {name: path for name, path in self._wheel_files().items() if name not in names}
        if self._has_loader:
            files |= self._loader_files(loaded_components(framework, self._inventory.record), framework.links)
        return files

    def _wheel_files(self) -> dict[str, Path]:
        wheels = Path(self._environment.site_packages or "", "nvidia")
        return {f.path.name: f.path for f in self._environment.libraries if f.path.is_relative_to(wheels)}

    def _loader_files(self, components: Sequence[str], links: Sequence[str]) -> dict[str, Path]:
        """The files that our loader loads by path, as runtime/loader does."""
        environment = self._environment
        files = {
            name: Path(path) for component in components for name, path in self._copies[component].items()
        }
        if environment.is_windows:
            return files
        lib = environment.prefix / "lib"
        files |= {name: lib / name for name in links if (lib / name).is_file()}
        # It loads what those need in turn, if the environment has it, as libssl needs libcrypto.
        pending = list(set(files.values()))
        for path in pending:
            for name in dynamic_names(str(path))[1] if os.access(path, os.R_OK) else ():
                if name not in files and (needed := self._files.get(name, lib / name)).is_file():
                    files[name] = needed
                    pending.append(needed)
        folders = [lib, self._executable.resolve().parent.parent / "lib", *self._shell.folders]
        places = [*(folder / LIBSTDCXX for folder in folders), *system_files(LIBSTDCXX)]
        newest = {path: numbers(b.provides_glibcxx or "") for path in places if (b := try_read_binary(path))}
        if newest:
            files[LIBSTDCXX] = max(newest, key=lambda path: newest[path])
        if Path(WSL_DRIVER).is_file():
            files |= dict.fromkeys(DRIVER_NAMES, Path(WSL_DRIVER))
        return files

    def _opened_by_name(self, installed: InstalledFramework) -> list[str]:
        build, bare = installed.build, installed.asks_unversioned
        loading = installed.framework.loading
        # Paddle asks for NVRTC as libnvrtc.so in every release, on Windows too, and there does without it.
        unused = ("nvrtc",) if self._environment.is_windows and loading.unversioned else ()
        names = []
        for component in loading.opens:
            if component in (*build.bundled, *unused):
                continue
            asked = unversioned(component) if bare and not self._environment.is_windows else None
            names += [n for n in asked or sonames(component, build) if not self._is_left_out(n, component)]
        return names

    def _is_left_out(self, name: str, component: str) -> bool:
        """Whether the right package is installed and does not contain `name`, so that nothing opens it."""
        cuda = self._installed and self._installed.build.cuda
        suiting = (None, str(major(cuda or "0")))
        right = any(cuda_major_of(p) in suiting for p in self._inventory.providers_of(component))
        return right and name not in self._copies[component] and self._own_copy(name, component) is None

    def _link_other_modules(self, installed: InstalledFramework) -> None:
        """Link the NVIDIA libraries of the modules outside the core, such as CuPy's bindings."""
        for path in installed.binaries:
            if self._environment.is_windows:
                needed = list(binary.needed) if (binary := try_read_binary(path)) else []
            else:  # far quicker, and TensorFlow has hundreds
                needed = dynamic_names(str(path))[1] if os.access(path, os.R_OK) else []
            names = [n for n in needed if (c := component_of(n)) and c.name in installed.framework.components]
            if names:
                self._process.link_optional(path, names)

    def _all_library_names(self) -> list[str]:
        """Return the names that any program could ask this environment for."""
        return [name for name in self._files if "cudnn_" not in name]

    def _open_cudnn_parts(self) -> None:
        """Open cuDNN's sub-libraries, as cuDNN 8 and later do by name."""
        windows = self._environment.is_windows
        for main in [loaded for loaded in self._process.loaded if _is_cudnn(loaded.path.name)]:
            library = self._library(main.path)
            release = numbers(library.version or "")
            if release < (8,):
                continue
            pattern = f"cudnn_{{}}64_{release[0]}.dll" if windows else f"libcudnn_{{}}.so.{release[0]}"
            names = fnmatch.filter(names_in(main.path.resolve().parent), pattern.format("*"))
            if not names and library.owner is None:  # copied by hand, without its parts
                names = [_cudnn_ops(release[0], windows)]
            parts = {name: self._process.open(name, main) for name in names}
            convolutions = parts.get(pattern.format("cnn_infer"))
            if convolutions and release[:2] in _CUDNN_OPENS_NVRTC and not windows:
                self._process.open("libnvrtc.so", convolutions)

    def _needs(self) -> tuple[NeededLibrary, ...]:
        needs: dict[str, NeededLibrary] = {}
        for request in self._process.requests:
            component, answer = component_of(request.name), request.answer
            # The first failure counts: a later request may get luckier, after the framework has given up.
            if component and request.name not in needs and (answer or self._installed):
                winner = self._library(answer.path) if answer else None
                own = self._own_copy(request.name, component.name)
                route = answer.route if answer else None
                needs[request.name] = NeededLibrary(request.name, component.name, winner, route, own)
        return tuple(needs.values())

    def _own_copy(self, name: str, component: str) -> GpuLibrary | None:
        copies = self._copies[component]
        alike = (path for other, path in copies.items() if _stem(other) == _stem(name))
        path = copies.get(name) or next(alike, None)
        return self._library(Path(path)) if path else None

    def _library(self, path: Path) -> GpuLibrary:
        owner = self._inventory.owner(path)
        version = owner.version if owner in self._inventory.providers and owner else _version_in_name(path)
        component = component_of(path.name)
        # A bare soname, such as libcudart.so.11.0, serves all of its major.
        is_exact = component and component.follows_cuda and len(numbers(version or "")) > 2
        cuda = series(version) if version and (is_exact or (owner and owner.name == "cudatoolkit")) else None
        return GpuLibrary(path, version, cuda, owner, self._inventory.holds(path))


def _linked_by(libraries: Sequence[Path]) -> set[str]:
    return {name for path in libraries if (binary := try_read_binary(path)) for name in binary.needed}


def _imported_first(libraries: Sequence[Path]) -> list[Path]:
    """Put first those that no other links. Python imports those, and the rest are found from there."""
    linked = _linked_by(libraries)
    return sorted(libraries, key=lambda path: path.name in linked)


def _cudnn_ops(release: int, windows: bool) -> str:
    """The name of the part that cuDNN 8 and later cannot work without."""
    part = "ops_infer" if release == 8 else "ops"
    return f"cudnn_{part}64_{release}.dll" if windows else f"libcudnn_{part}.so.{release}"


def _stem(name: str) -> str:
    return re.sub(r"\.so.*|64_\d.*", "", name.lower())


def _is_cudnn(name: str) -> bool:
    return _stem(name).removeprefix("lib") == CUDNN


def _version_in_name(path: Path) -> str | None:
    binary = try_read_binary(path)
    names = (path.resolve().name, (binary and binary.soname) or "")
    found = (re.search(r"\.so\.(\d[\d.]*)$|^cudnn\w*64_(\d+)\.dll$", name) for name in names)
    return next((match[1] or match[2] for match in found if match), None)
