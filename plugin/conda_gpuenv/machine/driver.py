"""Find the driver's libraries on LD_LIBRARY_PATH, the only way to them on GKE, in Colab and in Apptainer."""

from __future__ import annotations

import os
from pathlib import Path

_LIBRARIES = ("libcuda.so*", "libcudadebugger.so*", "libnvidia-*", "libdxcore.so")
_LARGEST_STUB = 1 << 20
_FEWEST_STUB_FUNCTIONS = 100


def is_stub(library: Path) -> bool:
    """Whether a driver library is the CUDA toolkit's stub, which has the whole API in a tiny file.

    WSL2's library is small too, but it opens the real one.
    """
    if "stubs" in (library.parent.name, library.resolve().parent.name):
        return True
    try:
        content = library.read_bytes() if library.stat().st_size <= _LARGEST_STUB else b""
    except OSError:
        return False
    functions = content.count(b"\0cu") + content.count(b"\0nvml")
    return functions >= _FEWEST_STUB_FUNCTIONS and b"\0dlopen\0" not in content


def driver_folder(name: str = "libcuda.so.1") -> Path | None:
    """Return the first folder on LD_LIBRARY_PATH that holds a real, not a stub, library `name`."""
    entries = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    files = (Path(entry, name).absolute() for entry in entries)
    usable = (
        file for file in files if os.path.isfile(file) and not (is_stub(file) or is_an_environments(file))
    )
    return next((file.parent for file in usable), None)


def is_an_environments(library: Path) -> bool:
    """Whether it is conda's library for forward compatibility, which only the active environment has."""
    return (
        library.resolve().parent.name == "cuda-compat"
        and (library.resolve().parents[1] / "conda-meta").is_dir()
    )


def link_driver(folder: Path, links: Path) -> None:
    """Link the driver's libraries in `folder` from `links`, and none of the others that lie beside them."""
    for pattern in _LIBRARIES:
        for library in folder.glob(pattern):
            if not is_stub(library):
                (links / library.name).symlink_to(library)
