"""Kernels in files of their own, which a package hands to the driver as it runs."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import IO

from conda_gpuenv.models.kernels import Kernels, served_by_any
from conda_gpuenv.scan.binary_file import Damaged, Image, Span
from conda_gpuenv.scan.fatbin import ARCHITECTURES, read_bundles

_CUBIN = struct.Struct("<4s4xB9xH28xI")  # an ELF header's magic, ABI version, machine and flags
_CUDA = 190
_SHIFTED_FROM = 8  # the ABI version from which the architecture is the flags' second byte


def read_loose_kernels(stream: IO[bytes]) -> Kernels:
    """The targets in a .cubin or .fatbin file. None if it is damaged; a cubin's sm_90a reads as sm_90."""
    image = Image(stream)
    with suppress(Damaged):
        magic, abi, machine, flags = _CUBIN.unpack(image.read(0, _CUBIN.size))
        if (magic, machine) != (b"\x7fELF", _CUDA):
            return served_by_any(read_bundles(image, [Span(0, image.size)])[0])
        architecture = (flags >> 8 if abi >= _SHIFTED_FROM else flags) & 0xFF
        if architecture in ARCHITECTURES:
            return Kernels((str(architecture),))
    return Kernels()
