"""Write the environment's path into a large binary, a piece at a time."""

from __future__ import annotations

import os
from typing import Any

from conda.core import portability
from conda.models.enums import FileMode

_PIECE = 1 << 24
_GAP = bytes(16)  # in no encoding does a string run across this


def update_prefix(path: str, prefix: str, placeholder: str, mode: Any, subdir: str) -> None:
    """conda's function of this name, which holds three copies of the file: 2.3 GB for libtriton.so."""
    if mode != FileMode.binary or not subdir.startswith("linux") or os.path.getsize(path) <= _PIECE:
        portability.update_prefix(path, prefix, placeholder, mode, subdir=subdir)
        return
    with open(os.path.realpath(path), "r+b") as file:
        start, piece = 0, b""
        while (more := file.read(_PIECE)) or piece:
            piece += more
            end = piece.rfind(_GAP) + len(_GAP) if more else len(piece)
            if more and end < len(_GAP):
                continue
            old, piece = piece[:end], piece[end:]
            if (new := portability.replace_prefix(mode, old, placeholder, prefix, subdir)) != old:
                os.pwrite(file.fileno(), new, start)  # of the same length, since conda pads it
            start += end
