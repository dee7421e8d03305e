"""Where an environment keeps its GPU libraries and tools. The link folder and the loader both ask here."""

import glob
import os
import re
from fnmatch import fnmatchcase

WSL_DRIVER = "/usr/lib/wsl/lib/libcuda.so.1"
LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
# Ours, under the prefix: the link folder, and what else an environment lacks under the usual name.
LINK_FOLDER = "lib/gpuenv"
# For forward compatibility: conda's libcuda, a link folder that also holds it, and the script that picks one.
COMPAT_FOLDER, COMPAT_LINK_FOLDER, CHOOSER = "cuda-compat", "lib/gpuenv-compat", "etc/gpuenv/link-folder.sh"
SUPPLIED = "etc/gpuenv/cuda"

# Under site-packages.
_BUNDLED = ("torch/lib", "paddle/libs")
_WHEELS = ("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/x86_64", "tensorrt_libs")
# Under the prefix. No `stubs` folder is among them.
_CONDA_LINUX = ("lib", "targets/*/lib")
_CONDA_WINDOWS = ("Library/bin", "Library/bin/x64", "bin")
_TOOLKITS = ("pkgs/cuda-toolkit", "", "Library", "targets/*")
# Not the backups that conda and people leave beside them.
_LIBRARY = re.compile(r".+\.(dll|so(\.\d+)*)", re.I)


def version_in(name: str) -> "list[int]":
    """The numbers after ".so" in a library's name."""
    return [int(number) for number in re.findall(r"\d+", name.partition(".so")[2])]


def unversioned_names(names: "list[str]") -> "dict[str, str]":
    """Maps "libcudnn.so" to "libcudnn.so.8". Of two versions the older wins: only old builds ask so."""
    versioned = sorted(filter(version_in, names), key=version_in, reverse=True)
    return {name.partition(".so")[0] + ".so": name for name in versioned}


def _folders(root: "str | None", patterns: "tuple[str, ...]") -> "list[str]":
    if root is None:
        return []
    found = (sorted(glob.glob(os.path.join(glob.escape(root), pattern, ""))) for pattern in patterns)
    return [os.path.normpath(folder) for folders in found for folder in folders]


class Layout:
    """`patterns` gives each component's file names. Where conda and a wheel both provide one, the
    wheel's wins unless `conda_first`."""

    def __init__(
        self,
        prefix: str,
        site_packages: "str | None",
        patterns: "dict[str, list[str]]",
        windows: bool,
        conda_first: bool = False,
    ) -> None:
        self.prefix = prefix
        self.site_packages = site_packages
        self.patterns = patterns
        self.windows = windows
        self.conda_first = conda_first

    def library_folders(self) -> "list[str]":
        """In order of priority."""
        bundled = _folders(self.site_packages, _BUNDLED)
        wheels = _folders(self.site_packages, _WHEELS)
        conda = _folders(self.prefix, _CONDA_WINDOWS if self.windows else _CONDA_LINUX)
        if not self.conda_first:
            return bundled + wheels + conda
        # On Windows torch loads its own DLLs by path whatever came before, so all must share those.
        return bundled + conda + wheels if self.windows else conda + bundled + wheels

    def files_in(self, folder: str) -> "dict[str, list[str]]":
        """The names of the GPU libraries in `folder`, by component."""
        names = sorted(filter(_LIBRARY.fullmatch, os.listdir(folder)))
        found = {}
        for component, patterns in self.patterns.items():
            matches = [n for n in names if any(fnmatchcase(n.lower(), p.lower()) for p in patterns)]
            found[component] = [name for name in matches if os.path.isfile(os.path.join(folder, name))]
        return found

    def libraries(self) -> "dict[str, dict[str, str]]":
        """For each component, the file that each name stands for. Two copies are never mixed."""
        chosen: dict[str, dict[str, str]] = {component: {} for component in self.patterns}
        for folder in self.library_folders():
            for component, names in self.files_in(folder).items():
                taken = chosen[component]
                if any(name in taken for name in names if not name.endswith(".so")):
                    continue
                aliases = {**unversioned_names(names), **{name: name for name in names}}
                for alias, name in aliases.items():
                    taken.setdefault(alias, os.path.join(folder, name))
        return chosen

    def toolkit_with(self, *files: str, in_wheels: bool = True) -> "str | None":
        """The first folder laid out like a CUDA toolkit that holds one of `files` (glob patterns)."""
        wheels = _folders(self.site_packages, ("nvidia/*",)) if in_wheels else []
        conda = _folders(self.prefix, _TOOLKITS)
        roots = (conda + wheels if self.conda_first else wheels + conda) + _folders(self.prefix, (SUPPLIED,))
        for file in files:
            for root in roots:
                if glob.glob(os.path.join(glob.escape(root), file)):
                    return root
        return None

    def toolkit_variables(self, components: "list[str]") -> "dict[str, str]":
        """The folders in which build tools look for nvcc, and CuPy for the headers it compiles with."""
        found = {}
        if "nvcc" in components:
            found["CUDA_HOME"] = self.toolkit_with("bin/nvcc", "bin/nvcc.exe", in_wheels=False)
        if "headers" in components:
            # cudatoolkit has no headers; naming it still keeps CuPy from another release's.
            runtime = ("include/cuda_runtime.h", "lib/libcudart.so*", "bin/cudart64_*.dll")
            found["CUDA_PATH"] = self.toolkit_with(*runtime)
        return {name: folder for name, folder in found.items() if folder}
