"""Loading libraries by path, so that whoever later asks for one by name gets that copy.

The dynamic linker reads LD_LIBRARY_PATH once, at the start, but it always looks first among what is loaded.
"""

import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Callable

from .elf import alias_library, dynamic_names
from .layout import CHOOSER, COMPAT_FOLDER, COMPAT_LINK_FOLDER, WSL_DRIVER, Layout, version_in

_LIBSTDCXX = "libstdc++.so.6"
_DRIVER = "libcuda.so.1"
_SYSTEM_FOLDERS = ("/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib")


def _open(path: str, tell: "Callable[[str], None]", shown: str = "") -> bool:
    try:
        ctypes.CDLL(path)  # ctypes never unloads
    except OSError as error:
        tell(f"could not load {shown or path}: {error}")
        return False
    tell(f"loaded {shown or path}")
    return True


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _newest_libstdcxx(prefix: str) -> str:
    """Each release serves all that older ones do, and tells its age in the real file's name."""
    folders = [os.path.join(prefix, "lib"), os.path.join(sys.base_prefix, "lib"), *_SYSTEM_FOLDERS]
    folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = filter(os.path.isfile, (os.path.join(folder, _LIBSTDCXX) for folder in folders))
    usable = [path for path in paths if dynamic_names(path)[0]]  # not the 32-bit ones
    return max(usable, key=lambda path: version_in(os.path.basename(os.path.realpath(path))), default="")


def _alias(name: str, soname: str, tell: "Callable[[str], None]") -> None:
    folder = tempfile.mkdtemp(prefix="conda-gpuenv-")
    try:
        with open(os.path.join(folder, name), "wb") as file:
            file.write(alias_library(name, soname))
        _open(file.name, tell, shown=f"{name}, an alias of {soname}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def load_files(
    prefix: str, files: "dict[str, str]", names: "list[str]", tell: "Callable[[str], None]"
) -> None:
    """Load each of `names` that is among `files` or in the prefix's lib/, after the newest libstdc++."""
    files = {**files, _LIBSTDCXX: _newest_libstdcxx(prefix)}
    sonames: dict[str, str] = {}

    def load_with_needs(name: str) -> str:
        if name not in sonames:
            path = files.get(name) or os.path.join(prefix, "lib", name)
            soname, needed = dynamic_names(path) if os.path.isfile(path) else ("", [])
            is_new = soname not in sonames.values()
            sonames[name] = soname
            # A second copy of what is loaded would mix two versions.
            if soname and is_new and not _is_loaded(soname):
                # Needs first: left to the linker, they would come from LD_LIBRARY_PATH.
                for need in needed:
                    load_with_needs(need)
                _open(path, tell)
        return sonames[name]

    for name in [_LIBSTDCXX, *names]:
        soname = load_with_needs(name)
        if name.endswith(".so") and soname and _is_loaded(soname) and not _is_loaded(name):
            _alias(name, soname, tell)


def load_compat_driver(prefix: str, tell: "Callable[[str], None]") -> None:
    """Load the environment's own libcuda, and the compilers that it opens by name, if the driver needs it."""
    import subprocess

    if _is_loaded(_DRIVER):
        return
    if (
        subprocess.check_output(["/bin/sh", os.path.join(prefix, CHOOSER)]).decode().strip()
        == COMPAT_LINK_FOLDER
    ):
        folder = os.path.join(prefix, COMPAT_FOLDER)
        for name in [*sorted(n for n in os.listdir(folder) if n.startswith("libnvidia-")), _DRIVER]:
            _open(os.path.join(folder, name), tell)


def load(layout: Layout, components: "list[str]", links: "list[str]", tell: "Callable[[str], None]") -> None:
    """Load the libraries of `components`, and those of `links` that the prefix's lib/ holds."""
    libraries = layout.libraries()
    files = {name: path for names in libraries.values() for name, path in names.items()}
    load_files(layout.prefix, files, links + [name for each in components for name in libraries[each]], tell)
    # WSL2 and containers have the driver under its versioned name only. Loading it starts nothing.
    if _open(WSL_DRIVER if os.path.exists(WSL_DRIVER) else _DRIVER, tell):
        _alias("libcuda.so", _DRIVER, tell)
